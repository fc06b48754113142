"""A capture: the posed images of a scene."""

from dataclasses import dataclass
from pathlib import Path

from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_mapping.capture.frame import Frame


@dataclass(frozen=True)
class Capture:
    path: Path
    frames: list[Frame]  # in chronological order
    metric: bool  # whether a map unit is known to be a meter
    datum: tuple[float, float, float] | None = None  # latitude, longitude and altitude of an east-north-up origin
    notes: tuple[str, ...] = ()  # which inputs the reader skipped, and why
    vertical_datum: str = "ellipsoid"  # of the datum's altitude: one of VERTICAL_DATUMS
    alignment: AlignmentUncertainty | None = None  # of the fit that defined the capture's coordinate frame
    focal_sigma: float = 0.0  # the relative error of the focal length, if SfM estimated it
