"""What became of the atlas's labels, in a sentence for the terminal."""

import csv

from dfnc_nipype.core.words import count
from dfnc_nipype.io.files import read_text
from dfnc_nipype.io.names import beside, split_name


def regions_account(image: str) -> str:
    """Of regions that were written here."""
    rows = csv.DictReader(read_text(beside(image, "labels.tsv")).splitlines(), delimiter="\t")
    parts, entities = [int(row["n_regions"]) for row in rows], split_name(image)[0]
    text = f"The {count(len(parts), 'label')} of the atlas {entities['atlas']} became {count(sum(parts), 'region')}"
    text += f" ({parts.count(0):,} left out)." if 0 in parts else "."
    if "seg" not in entities:
        return text
    return f"{text} HDBSCAN split {sum(n_parts > 1 for n_parts in parts):,} of them; --regions atlas keeps them whole."
