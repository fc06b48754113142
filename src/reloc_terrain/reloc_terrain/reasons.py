"""The descriptions of rejection reasons, in the terms of a terrain map where the map is one."""

from reloc_core import Map
from reloc_core.result import REASON_DESCRIPTIONS

TERRAIN_REASON_DESCRIPTIONS = REASON_DESCRIPTIONS | {
    "not_in_map": "The skyline matches no horizon: check the position, and that the terrain covers the mountains.",
    "ambiguous": "The skyline fits more than one direction or position: give a closer prior, or take a wider view.",
    "outside_prior": "The prior excludes every pose that fits: check its position, or increase its radius.",
    "mirrored": "The skyline fits the terrain better when flipped: flip the photo, or disable the camera's mirroring.",
    "wrong_focal_length": "The skyline does not fit with this focal length: give this camera's own calibration.",
    "uncertain": "The skyline does not constrain the pose: take a wider view, or give a closer prior.",
}


def get_reason_description(reason: str | None, map: Map) -> str:
    """The description of `Result.reason` for any map. It is empty for None and for an unknown reason."""
    return (TERRAIN_REASON_DESCRIPTIONS if map.is_terrain else REASON_DESCRIPTIONS).get(reason or "", "")
