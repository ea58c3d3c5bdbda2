"""Files of settings, in YAML or JSON."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import yaml

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import StrPath, read_text, reading

_TAG = "tag:yaml.org,2002:"


def read_settings(path: StrPath, as_written: bool = False) -> dict[str, Any]:
    """With ``as_written``, numbers and dates stay text, as on a command line: 010 is not 8, and no is not false."""
    text = read_text(path)
    with reading(path, "YAML or JSON", "Correct it."):
        try:
            number = str if as_written else None
            content = json.loads(text, object_pairs_hook=_unique, parse_int=number, parse_float=number)
        except json.JSONDecodeError as fault:
            try:
                content = yaml.load(text, _TextLoader if as_written else _Loader)
            except yaml.YAMLError as error:
                raise (fault if str(path).lower().endswith(".json") else error) from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines such as `name: value`.")
    return content


def as_switch(value: Any) -> Any:
    """YAML's words for true and false as those, and anything else as it is."""
    return _Loader.bool_values.get(value.lower(), value) if isinstance(value, str) else value


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return dict(pairs)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Keys are text, as one of the settings is called null."""
        _unique((key.value, value) for key, value in node.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


class _TextLoader(_Loader):
    yaml_constructors = _Loader.yaml_constructors | {
        _TAG + kind: _Loader.construct_yaml_str for kind in ("int", "float", "bool", "timestamp")
    }
