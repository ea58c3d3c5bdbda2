"""fMRIPrep's transforms between a person's own space and a template."""

import os
import re
from collections.abc import Iterable

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.bold_files import folders
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.ingestion.sidecars import Dataset
from dfnc_nipype.ingestion.versions import PREFERRED, AtlasNeeds
from dfnc_nipype.io.names import split_name
from dfnc_nipype.io.spaces import space_of

_TRANSFORM = "_mode-image_xfm.h5"
# Files that fMRIPrep writes only for an anatomical reference, and not for each scan that went into one.
_OF_A_REFERENCE = re.compile(r"_(T1w|mask|dseg|probseg)\.|_xfm\.h5$")


class Anatomy:
    """A person's anatomical references: one for all sessions, or one for each."""

    def __init__(self, dataset: Dataset, person: str) -> None:
        self._sessions: set[str | None] = set()
        self._transforms: dict[tuple[str | None, str, str], list[str]] = {}
        for folder in folders(dataset, person, "anat"):
            for name in sorted(filter(_OF_A_REFERENCE.search, folder.names)):
                entities = split_name(name)[0]
                self._sessions.add(session := entities.get("ses"))
                if name.endswith(_TRANSFORM):
                    source, target = (space_of({"space": entities.get(key, "")}) for key in ("from", "to"))
                    self._transforms.setdefault((session, source, target), []).append(os.path.join(folder.path, name))

    @property
    def sources(self) -> set[str]:
        return {source for _, source, _ in self._transforms}

    def transform(self, run: Run, source: str, target: str) -> str:
        """A session with a reference of its own never takes another's."""
        session = run.entities.get("ses")
        if session not in self._sessions:
            if len(self._sessions) == 1:
                (session,) = self._sessions
            elif None in self._sessions:
                session = None
        if len(found := self._transforms.get((session, source, target), [])) == 1:
            return found[0]
        whose = f"sub-{run.participant}" + (f"_ses-{session}" if session else "")
        name = f"{whose}_from-{source}_to-{target}{_TRANSFORM}".replace(":cohort-", "+")
        raise InputError(
            f"{run.source}: is in the person's own {run.space} space, and the transform anat/{name} is missing or not"
            " unique. Restore it, or use runs in a template's space."
        )


def choose_template(anatomies: Iterable[Anatomy], needs: AtlasNeeds) -> str:
    """The template in which runs in people's own spaces share their regions."""
    sources = {source for anatomy in anatomies for source in anatomy.sources}
    own = sorted(filter(needs.is_in, sources))
    if len(cohorts := [one for one in own if ":" in one]) > 1:
        raise InputError(
            f"--atlas: its name does not say whether it is in {' or '.join(cohorts)}. Give one image, with its cohort-"
            " in its name."
        )
    choices = [*own, *needs.preferred, *sorted(one for one in sources if one.startswith("MNI152"))]
    return next((one for one in choices if one in sources), PREFERRED[0])
