"""A photo's EXIF and XMP tags: lens, GPS position and gimbal pitch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL.ExifTags import GPS, IFD, Base

from reloc_core.io.image_file import read_header

FULL_FRAME_DIAGONAL_MM = 43.27
MAX_ALTITUDE_METRES = 100_000
FOCAL_PLANE_UNITS_MM = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # by FocalPlaneResolutionUnit
COMMON_SENSOR_WIDTHS_MM, SENSOR_WIDTH_TOLERANCE = (43.8, 36.0, 28.3, 23.5, 22.3, 17.3, 13.2, 7.5, 6.17), 0.025
ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True)
class PhotoTags:
    lens_id: tuple[str, ...] = ()  # the same for photos from one camera at one zoom
    focal: float | None = None  # pixels
    geodetic: tuple[float, float, float] | None = None  # the altitude is NaN if the tag lacks it
    pitch: float | None = None  # of a gimbal, in degrees above the horizon
    vertical_datum: str = "sea_level"  # of the altitude; or "ellipsoid"
    horizontal_error: float | None = None  # of `geodetic`, in meters, as the receiver estimated it
    sensor_focal: float | None = None  # pixels, from the focal length in millimeters and the sensor's size
    is_cropped: bool = False  # whether the tags record another aspect ratio, so that `focal` may be too short


def read_tags(path: Path) -> PhotoTags:
    header = read_header(path)
    tags, (short_side, long_side) = header.exif, sorted(header.size)
    exif_ifd, gps = tags.get_ifd(IFD.Exif), tags.get_ifd(IFD.GPSInfo)
    # A wide image is a crop from a 4:3 sensor, and the equivalent focal length is still that of the full sensor.
    diagonal = np.hypot(long_side, short_side if short_side / long_side > 0.6 else 0.75 * long_side)
    equivalent_focal = exif_ifd.get(Base.FocalLengthIn35mmFilm)
    pitch = re.search(rb'GimbalPitchDegree(?:="|>)([-+]?\d+\.?\d*)', header.xmp)
    zoom = exif_ifd.get(Base.FocalLength), exif_ifd.get(Base.DigitalZoomRatio)
    # GPSAltitudeRef 0 and 1 meant above and below sea level until EXIF 3.0. That uses 2 and 3 for sea level.
    is_exif_3 = _decode_text(exif_ifd.get(Base.ExifVersion)).startswith("03")
    recorded_size = [_parse_positive(exif_ifd.get(tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight)]
    return PhotoTags(
        tuple(map(str, (tags.get(Base.Make), tags.get(Base.Model), *zoom))),
        float(equivalent_focal / FULL_FRAME_DIAGONAL_MM * diagonal)
        if isinstance(equivalent_focal, int) and equivalent_focal
        else None,
        _parse_geodetic(gps),
        float(pitch[1]) if pitch else None,
        "ellipsoid" if is_exif_3 and _get_altitude_reference(gps) in (0, 1) else "sea_level",
        _parse_positive(gps.get(GPS.GPSHPositioningError)) or None,
        _compute_sensor_focal(exif_ifd, header.size, recorded_size),
        all(recorded_size) and not _has_same_aspect_ratio(recorded_size, header.size),
    )


def _compute_sensor_focal(exif_ifd: dict[int, Any], size: Sequence[int], recorded_size: list[float]) -> float | None:
    """The focal plane's resolution is in pixels of the captured image, so the result is None if its size is unknown."""
    resolutions = [exif_ifd.get(tag) for tag in (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution)]
    unit_mm = FOCAL_PLANE_UNITS_MM.get(exif_ifd.get(Base.FocalPlaneResolutionUnit, 2))
    focal_mm, resolution = _parse_positive(exif_ifd.get(Base.FocalLength)), _parse_positive(resolutions[0])
    if not (unit_mm and focal_mm and resolution):
        return None
    # Canon writes each resolution as 1000 × pixels over 1000 × inches, which an editor's resize leaves unchanged.
    numerator_size = [getattr(value, "numerator", 0) / 1000 for value in resolutions]
    if (
        len(set(numerator_size)) == 2
        and max(numerator_size) >= max(size)
        and _has_same_aspect_ratio(numerator_size, size)
    ):
        captured_width = max(numerator_size)
    elif max(recorded_size) > max(size):
        captured_width = max(recorded_size) * _has_same_aspect_ratio(recorded_size, size)
    else:  # The photo has its captured size, or else an editor has rewritten `recorded_size`.
        width_ratios = max(size) / resolution * unit_mm / np.array(COMMON_SENSOR_WIDTHS_MM)
        captured_width = max(size) * bool(np.abs(width_ratios - 1).min() < SENSOR_WIDTH_TOLERANCE)
    return focal_mm * resolution / unit_mm * max(size) / captured_width if captured_width else None


def _has_same_aspect_ratio(size: Sequence[float], other: Sequence[float]) -> bool:
    """In either orientation."""
    return math.isclose(max(size) * min(other), min(size) * max(other), rel_tol=ASPECT_RATIO_TOLERANCE)


def _parse_positive(value: Any) -> float:
    """0 unless `value` is a finite number above 0."""
    return float(value) if isinstance(value, Real) and 0 < float(value) < math.inf else 0.0


def _parse_geodetic(gps: dict[int, Any]) -> tuple[float, float, float] | None:
    latitude, longitude = _parse_degrees(gps.get(GPS.GPSLatitude)), _parse_degrees(gps.get(GPS.GPSLongitude))
    # A latitude and longitude of 0 mean that there is no fix.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return None
    return (
        -latitude if _decode_text(gps.get(GPS.GPSLatitudeRef)).startswith("S") else latitude,
        -longitude if _decode_text(gps.get(GPS.GPSLongitudeRef)).startswith("W") else longitude,
        _parse_altitude(gps),
    )


def _parse_degrees(value: Any) -> float:
    """From degrees, minutes and seconds; NaN for anything else."""
    is_valid = isinstance(value, tuple) and len(value) == 3
    return float(np.array(value, float) @ (1, 1 / 60, 1 / 3600)) if is_valid else np.nan


def _parse_altitude(gps: dict[int, Any]) -> float:
    """NaN if unknown. A receiver with only a 2D fix writes 0, or an earlier altitude."""
    value, reference = gps.get(GPS.GPSAltitude), _get_altitude_reference(gps)
    altitude = float(value) if isinstance(value, Real) else np.nan
    is_2d_fix = _decode_text(gps.get(GPS.GPSMeasureMode)).startswith("2")
    if is_2d_fix or not 0 < abs(altitude) < MAX_ALTITUDE_METRES or reference not in (None, 0, 1, 2, 3):
        return np.nan
    return -abs(altitude) if reference in (1, 3) else altitude


def _get_altitude_reference(gps: dict[int, Any]) -> Any:
    value = gps.get(GPS.GPSAltitudeRef)
    return value[0] if isinstance(value, bytes) and value else value


def _decode_text(value: Any) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).upper()
