"""The fields of a calibration file under standard names, and the check that none of them is ignored."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from reloc_core.errors import RelocError
from reloc_core.io.text_file import read_text
from reloc_core.poses import Array

MAX_CALIBRATION_BYTES = 1_000_000
MAX_NESTING_DEPTH = 16
MAX_ALIAS_COUNT = 8
# Patterns of names in lower case, without separators.
STANDARD_NAMES = {
    "(image)?width": "image_width",
    "(image)?height": "image_height",
    "resolution|imagesize": "resolution",
    "k|(camera|intrinsic)matrix|mtx": "camera_matrix",
    "d|(lens)?dist(ortion)?(coef\\w*|param\\w*)?": "distortion",
    "distortion(model|type)": "distortion_model",
    "(camera)?model(type)?": "camera_model",
    "r|rectification(matrix)?": "rectification_matrix",
    "p|projection(matrix)?": "projection_matrix",
    "(is|use)?fisheye(model)?": "fisheye_model",
}
LENS_FIELD_PATTERN = re.compile(
    r"dist(?!ance)|coef|skew|fisheye|radial|tangential|prism|tilt|linedelay|shutter|readout|latlong|equirect|ftheta"
    r"|orthographic|^(camera)?([kpsd]\d|xi|alpha|kc|tau[xy]|flip\w*|mirror\w*)$"
)
# Lists of numbers that describe the calibration's run, or another camera.
REPORT_FIELD_PATTERN = re.compile(r"error|residual|overlap|board|target|pattern|grid|point|extrinsic|[rt]vec|std|^tcn")
FALSE_VALUES = ("", "false", "no", "off", "null", "none", "~")

type CalibrationFields = dict[str, tuple[str, Any]]  # by standard name: the name as written, and the value


def read_yaml(path: Path) -> Any:
    """The first document, with every scalar as a string."""
    # OpenCV's first line is not valid YAML. The base loader ignores its tags, and does not parse numbers.
    text = re.sub(r"%YAML:1\.\d", "", read_text(path, MAX_CALIBRATION_BYTES, "a calibration"))
    text = text.replace("\xa0", " ").expandtabs(2)
    _check_complexity(text)
    return next(filter(None, yaml.load_all(text, UniqueKeyLoader)), {})


class UniqueKeyLoader(yaml.CBaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if mapping[key.value] != self.construct_object(value, deep):
                raise RelocError(f"gives two values for {key.value}; keep one")
        return mapping


def standardize_fields(mapping: dict[str, Any]) -> CalibrationFields:
    fields: CalibrationFields = {}
    for key, value in mapping.items():
        name = normalize_key(key)
        name = next((standard for pattern, standard in STANDARD_NAMES.items() if re.fullmatch(pattern, name)), name)
        if fields.setdefault(name, (key, value))[1] != value:
            raise RelocError(f"{fields[name][0]} and {key} give different values; keep one")
    return fields


def normalize_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def parse_numbers(key: str, value: Any) -> Array:
    """Parse a number, a list of numbers or of rows, or a matrix with `data` and optional `rows` and `cols`."""
    matrix = {name.lower(): entry for name, entry in value.items()} if isinstance(value, dict) else {"data": value}
    data = matrix.get("data")
    try:
        numbers = np.array(re.findall(r"[^\s,\[\]]+", data) if isinstance(data, str) else data, float).ravel()
    except ValueError, TypeError:
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise RelocError(f"{key} is not a list of finite numbers; write it as in [1.0, 0.0]")
    if matrix.keys() >= {"rows", "cols"} and int(matrix["rows"]) * int(matrix["cols"]) != numbers.size:
        raise RelocError(
            f"{key}: rows is {matrix['rows']}, cols is {matrix['cols']}, and data has {numbers.size} values; "
            "write each number with a decimal point"
        )
    return numbers


def reject_unread_fields(fields: CalibrationFields, read_names: Collection[str], reject_lists: bool = False) -> None:
    """Raise RelocError for a lens field not in `read_names`. With `reject_lists`, any list of numbers counts as one."""
    for name, (key, value) in fields.items():
        if name in read_names or REPORT_FIELD_PATTERN.search(name) or is_zero(value):
            continue
        if LENS_FIELD_PATTERN.search(name) or (reject_lists and _is_number_list(value)):
            raise RelocError(
                f"the field {key} is not supported; calibrate without it, or remove it if it has no effect"
            )
        if isinstance(value, dict) and not re.fullmatch(r"cam\d+", name):
            reject_unread_fields(standardize_fields(value), (), reject_lists)


def is_zero(value: Any) -> bool:
    """Whether a value is zero, false or empty, or a collection of those."""
    if isinstance(value, dict):
        return is_zero(value.get("data", [*value.values()]))
    if isinstance(value, list):
        return all(map(is_zero, value))
    return str(value).lower() in FALSE_VALUES or bool(re.fullmatch(r"[-+]?[0.]+(e[-+]?\d+)?", str(value).lower()))


def _is_number_list(value: Any) -> bool:
    try:
        return parse_numbers("", value).size >= 2 and not isinstance(value, str)
    except RelocError:
        return False


def _check_complexity(text: str) -> None:
    """The loader recurses for each level of nesting, and aliases multiply a document's size."""
    depth = alias_count = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        alias_count += isinstance(event, yaml.AliasEvent)
        if depth > MAX_NESTING_DEPTH or alias_count > MAX_ALIAS_COUNT:
            raise yaml.YAMLError(f"it has more than {MAX_NESTING_DEPTH} levels or {MAX_ALIAS_COUNT} aliases")
        if isinstance(event, yaml.CollectionEndEvent) and not depth:
            return
