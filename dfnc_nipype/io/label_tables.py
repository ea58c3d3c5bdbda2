"""Tables that name things: an atlas's labels, and a template's domains."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.cells import is_missing, is_number, to_numbers
from dfnc_nipype.io.files import StrPath, reading
from dfnc_nipype.io.names import split_name, stem
from dfnc_nipype.io.tables import column_key, first_column, read_columns, read_lines, read_rows

_EXTENSIONS = (".tsv", ".csv", ".txt", ".xml", ".lut")
_ID_COLUMNS = ("index", "id", "label_id", "roi_id", "region_id", "value", "label", "roi_label", "roi", "number", "no")
NAME_COLUMNS = ("name", "label_name", "roi_name", "region_name", "region", "label", "roi", "node", "structure")
NETWORK_COLUMNS = ("network", "network_label", "domain")
Names = dict[int, dict[str, str]]  # each label's name, and perhaps its network


def table_beside(image: StrPath) -> Path | None:
    """The table whose name is the image's, or the longest start of it, or which it inherits by BIDS."""
    image = Path(image)
    name, (entities, suffix) = stem(image).casefold(), split_name(image.name)
    tables = sorted(path for path in image.parent.iterdir() if path.suffix.lower() in _EXTENSIONS)
    found = [path for path in tables if re.match(re.escape(path.stem.casefold()) + r"([_.]|$)", name)]
    found += [
        path for path in tables if path.stem.casefold() in (f"{name}_labels", f"labels_{name.removeprefix('atlas_')}")
    ]
    # MRIcron's aal.nii.txt. Its aal.nii.lut holds only colours.
    whole = (f"{name}.nii", image.name.casefold())
    found += [path for path in tables if path.stem.casefold() in whole and path.suffix.lower() != ".lut"]
    if suffix == "dseg":
        inherited = (path for folder in image.parents[:3] for path in sorted(folder.glob("*_dseg.tsv")))
        found += [path for path in inherited if split_name(path.name)[0].items() <= entities.items()]
    return max(found, key=lambda path: (len(path.stem), -_EXTENSIONS.index(path.suffix.lower())), default=None)


def read_labels(path: StrPath) -> Names:
    """Each label id's ``name``, and its ``network`` if the table has one."""
    ids, names, networks = _xml_labels(path) if str(path).lower().endswith(".xml") else _text_labels(path)
    if twice := [label for label, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: label {twice[0]} is listed twice. Keep one row for each id.")
    return {
        label: {"name": name} | ({} if is_missing(network) else {"network": network})
        for label, name, network in zip(ids, names, networks or map(network_in_name, names), strict=True)
        if not is_missing(name)
    }


def read_domains(path: StrPath) -> Names:
    """A template's components by number, from a label table or from GIFT's lines such as ``SC, 1, 2, 3``."""
    return {} if listed_numbers(path) else gift_domains(path) or read_labels(path)


def listed_numbers(path: StrPath) -> list[int]:
    """Those of a bare list, in a column or in a row, as NeuroMark 3.0's tables are. Empty for any other file."""
    lines = [line for line in (line.strip(' \t,;"') for line in read_lines(path)) if line and line[0] != "#"]
    words = re.split(r"[\s,;]+", lines[0]) if len(lines) == 1 else lines
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def complete_names(known: Names, labels: list[int], kind: str) -> Names:
    """A row for each label, with a name of its own."""
    rows = [known.get(label, {"name": f"{kind}_{label}"}) for label in labels]
    names = unique_names((row["name"] for row in rows), labels)
    return {label: row | {"name": name} for label, row, name in zip(labels, rows, names, strict=True)}


def unique_names(names: Iterable[str], numbers: Iterable[int]) -> list[str]:
    """Names that occur twice get their number."""
    names = list(names)
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{number}" for name, number in zip(names, numbers, strict=True)]


def gift_domains(path: StrPath) -> Names:
    """Empty if the file has another form."""
    cells = ([cell.strip(' "') for cell in re.split(r"[,;\t]", line)] for line in read_lines(path))
    filled = filter(None, (list(filter(None, row)) for row in cells))
    rows = list(dropwhile(lambda row: len(row) == 1, filled))  # titles
    if not all(len(row) > 1 and not row[0].isdigit() and all(map(str.isdecimal, row[1:])) for row in rows):
        return {}
    members = [(int(number), row[0]) for row in rows for number in row[1:]]
    if twice := [number for number, count in Counter(number for number, _ in members).items() if count > 1]:
        raise InputError(f"{path}: component {twice[0]} is listed twice. Give each one domain, or add a header.")
    return {number: {"name": f"{domain}_{number:02d}", "network": domain} for number, domain in members}


def refuse_swapped(own: Names, given: Names, table: StrPath | None) -> None:
    """A table may rename an image's labels, but one that gives a label another's name counts them otherwise."""
    names = {row["name"].casefold() for row in own.values()}
    for label in sorted(own.keys() & given.keys()):
        if (name := given[label]["name"]).casefold() in names - {own[label]["name"].casefold()}:
            raise InputError(
                f"{table}: calls label {label} {name}, and the atlas itself calls it {own[label]['name']}. Number the"
                " table as the atlas is, or do without it."
            )


def named(name: str) -> dict[str, str]:
    """The row of a label that an image itself names."""
    return {"name": name} | ({"network": network} if (network := network_in_name(name)) else {})


def read_networks(table: dict[str, list[str]]) -> list[str] | None:
    """A table's column of networks. Spellings that differ in case or in a final point take the commonest."""
    cells, usual = first_column(table, NETWORK_COLUMNS), dict[str, str]()
    for cell, _ in Counter(cells).most_common():
        usual.setdefault(cell.casefold().rstrip("."), cell)
    return cells and [usual[cell.casefold().rstrip(".")] for cell in cells]


def network_in_name(name: str) -> str:
    match = re.match(r"\d+Networks_[LR]H_([A-Za-z]+)", name, re.IGNORECASE)  # Schaefer's names
    return match[1] if match else ""


def _text_labels(path: StrPath) -> tuple[list[int], list[str], list[str] | None]:
    plain = [
        re.fullmatch(r"\s*(\d+) +([^\t,;\d][^\t,;]*?)((?: +\d+){3,4})?\s*", line)
        for line in read_lines(path)
        if line.strip() and line[0] != "#"
    ]
    if plain and all(plain):  # an id, a name that may hold spaces, and perhaps a colour
        names = [re.sub(r'^[\d. ]+"(.*)"$', r"\1", match[2]) for match in plain if match]  # as ITK-SNAP's
        # AAL's lists end in a code. A number is part of the name if that needs it to be told from another.
        bare = {match[1]: None for name in names if (match := re.fullmatch(r"(\S+) +\d+", name))}
        return [int(match[1]) for match in plain if match], list(bare) if len(bare) == len(names) else names, None

    cells = read_rows(path).cells
    headed = any(column_key(cell) in _ID_COLUMNS + NAME_COLUMNS for cell in cells[0]) or not any(
        map(is_number, cells[0])
    )
    table = (
        read_columns(path) if headed else {str(i): list(column) for i, column in enumerate(zip(*cells, strict=True))}
    )
    numeric = {key: column for key, column in table.items() if column and all(map(is_number, column))}
    text = {key: column for key, column in table.items() if key not in numeric}
    if not headed:  # a name is longer than a code
        text = dict(sorted(text.items(), key=lambda item: -len("".join(set(item[1])))))
    ids = first_column(numeric, _ID_COLUMNS)
    if ids is None and (len(numeric) == 1 or (not headed and "0" in numeric)) and not text.keys() & {"index", "id"}:
        ids = next(iter(numeric.values()))
    column = first_column(text, [*NAME_COLUMNS, *(key for key in text if key not in NETWORK_COLUMNS)])
    if column is None and ids and text:  # which are networks
        column = [f"label_{label}" for label in ids]
    values = to_numbers([ids or ["nan"]], path)[0]
    if column is None or not np.array_equal(values, np.rint(values)):
        raise InputError(
            f"{path}: names are matched to labels by id, and this table has no full column of whole-number ids "
            "beside one of names. Give it columns called index and name."
        )
    return values.astype(int).tolist(), column, read_networks(table)


def _xml_labels(path: StrPath) -> tuple[list[int], list[str], None]:
    """SPM's form, with index and name as elements, or FSL's, with an index attribute."""
    with reading(path, "an XML label table", "Correct it, or give a TSV."):
        root = ElementTree.parse(path).getroot()
        # In FSL's probabilistic atlases the index counts volumes from 0, and the label is one more.
        shift = (root.findtext("header/type") or "").strip().lower().startswith("probab")  # some spell it Probabalistic
        labels = list(root.iter("label"))
        ids = [int(label.findtext("index") or int(label.attrib["index"]) + shift) for label in labels]
    return ids, [(label.findtext("name") or label.text or "").strip() for label in labels], None
