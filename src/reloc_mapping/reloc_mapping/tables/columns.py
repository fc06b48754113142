"""Parsing a column's name into its role in the table and its unit."""

import re
from dataclasses import dataclass
from functools import lru_cache

POSITION_ROLES = ("x", "y", "z")
LENGTH_UNITS = {  # in meters
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1e3,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"[uµμ]m|micromet(er|re)s?": 1e-6,
    r"ft|feet|foot": 0.3048,
    r"us_?(survey_)?(ft|feet|foot)|ft_?us": 1200 / 3937,
    r"in|inch(es)?": 0.0254,
    r"yd|yards?": 0.9144,
}
TIME_UNITS = {  # in seconds
    r"s|secs?|seconds?": 1.0,
    r"min|minutes?": 60.0,
    r"ms|msecs?|millis(econds?)?": 1e-3,
    r"[uµμ]s|usecs?|micros(econds?)?": 1e-6,
    r"ns|nsecs?|nanos(ecs?|econds?)?": 1e-9,
}
ANGLE_UNITS = {r"°|deg(rees?)?|dd|wgs_?84": 1.0, r"rad(ians?)?": 57.29577951308232}  # in degrees
UNIT_NAMES = "|".join([*LENGTH_UNITS, *TIME_UNITS, *ANGLE_UNITS])
ANNOTATION = re.compile(r"\[([^\[\]]*)\]|\(([^()]*)\)")

POSITION_WORDS = r"pos|position|trans|translation|loc|location|cent(er|re)|coord|coordinate"
ROTATION_WORDS = r"quat|quaternion|rot|rotation|ori|orient|orientation"
# Each pattern with its role; an axis group completes the role. Of two columns with one role, the earlier pattern wins.
ROLE_PATTERNS = [
    (rf"(q|q_\w+|r|o|(\w+_)?({ROTATION_WORDS}|q))_?(?P<axis>[wxyz])", "q"),
    (rf"(?P<axis>[wxyz])_({ROTATION_WORDS})", "q"),
    (rf"([tpc]|p_\w+|cam|camera|map|world|geo|(\w+_)?({POSITION_WORDS}))_?(?P<axis>[xyz])", ""),
    (rf"(?P<axis>[xyz])(_({POSITION_WORDS}))?", ""),
    (r"w", "qw"),
    (r"(utm_|[xy]_)?(e|east|easting)(_x)?", "x"),
    (r"(utm_|[xy]_)?(n|north|northing)(_y)?", "y"),
    (r"(gps_?|[xy]_)?(lon|long|lng|longitude)", "longitude"),
    (r"(gps_?|[xy]_)?(lat|latitude)", "latitude"),
    (r"(?P<up>(gps_?|z_|ellipsoid(al)?_)?(u|up|h|height|alt|altitude|elev|elevation))", "z"),
    (r"(?P<up>ele)", "z"),  # GPX and OpenStreetMap
    (r"(true_)?(heading|azimuth|bearing)", "heading"),  # A yaw may also be counterclockwise from east.
    (r"pitch", "pitch"),
    (r"roll", "roll"),
    (r"(image|img|photo|picture|file|frame)_?(name|file|path|file_name|filename)|image|img|photo|picture", "name"),
    (r"name|file|path|label|source_file", "name"),
    (r"(\w+_)?(nsecs?|nanosecs?|nanoseconds)", "nanoseconds"),
    (r"(\w+_)?(secs?|seconds)", "seconds"),
    (r"(\w+_)?(stamp|timestamp)", "stamp"),
    (r"t|ts|(unix_|epoch_|date_?)?time", "stamp"),
    (r"units?", "unit"),
    (r"(image_|frame_)?(id|index|idx|number|no)|frame", "key"),
]


@dataclass(frozen=True)
class Column:
    name: str  # lower case, with words joined by underscores
    role: str | None = None
    rank: int = 0  # the index of its pattern in ROLE_PATTERNS
    unit: str = ""  # or any other annotation
    is_up: bool = False  # whether it is named as a height

    @classmethod
    @lru_cache(maxsize=1024)
    def from_cell(cls, cell: str) -> Column:
        """A header's cell, such as `x`, `Position X [mm]`, `timestamp_ns` or `field.pose.position.x`."""
        annotation = next(
            filter(None, (bracketed or parenthesized for bracketed, parenthesized in ANNOTATION.findall(cell))), ""
        )
        name, unit = normalize_name(ANNOTATION.sub(" ", cell)), normalize_name(annotation)
        suffix_match = re.fullmatch(rf"(?P<name>\w+?)(_in)?_(?P<unit>{UNIT_NAMES})", name)
        column = cls._match_role(name, unit)
        if name in ("x", "y") and (annotated_column := cls._match_role(f"{name}_{unit}", "")).role:  # x (northing)
            return annotated_column
        if suffix_match and not column.role:
            return cls._match_role(suffix_match["name"], suffix_match["unit"])
        return column

    @classmethod
    def _match_role(cls, name: str, unit: str) -> Column:
        for rank, (pattern, role) in enumerate(ROLE_PATTERNS):
            if match := re.fullmatch(pattern, name):
                groups = match.groupdict()
                return cls(name, role + groups.get("axis", ""), rank, unit, "up" in groups)
        return cls(name)


def normalize_name(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:200]).lower()))


def find_unit(annotation: str, units: dict[str, float]) -> float | None:
    """The factor of the unit that `annotation` is or states, as `map_frame_mm` and `in_mm_from_the_door` do.

    A quantity, such as `lens_35_mm`, states none.
    """
    names = [
        annotation,
        *re.findall(r"(?:^|_)(?:in|units?)_([^_]+)", annotation),
        *re.findall(r"\D_([^_]+)$", annotation),
    ]
    return next((factor for name in names for pattern, factor in units.items() if re.fullmatch(pattern, name)), None)
