"""A result in a terrain map, as text and as the fields of a JSON row."""

import math
from dataclasses import replace
from typing import Any

from reloc_core import Map, Result
from reloc_core.correction_report import describe_correction
from reloc_core.geometry.correction import Correction
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_mapping.evaluation.query_locator import LocatedQuery
from reloc_mapping.evaluation.terrain.geodetic_poses import (
    compute_attitude_sigmas,
    compute_enu_covariance,
    compute_horizontal_sigma,
)

ANGLE_NAMES = ("heading", "pitch", "roll")


def compute_terrain_fields(located: LocatedQuery, map: Map) -> dict[str, Any]:
    """The fields of an accepted row that differ from other maps': `covariance` and `correction`."""
    result, calibration, camera = located.result, located.query.camera, located.result.refined_camera
    if result.map_from_camera is None or result.covariance is None:
        return {}
    assert map.datum and calibration and camera
    covariance = compute_enu_covariance(result.map_from_camera, result.covariance, map.datum)
    initial_camera = calibration.adapt_to_image_size(*camera.size)
    correction = Correction(focal=camera.focal_length / initial_camera.focal_length - 1)
    report = describe_correction(replace(initial_camera, correction=correction), calibration)
    return {"covariance": covariance.ravel().tolist()} | ({"correction": report} if report else {})


def format_geodetic_pose(result: Result, map: Map) -> tuple[str, str]:
    """The position and the attitude of an accepted result, with their sigmas."""
    assert map.datum and result.map_from_camera is not None and result.covariance is not None
    pose: dict[str, Any] = describe_geodetic_pose(result.map_from_camera, map.datum)
    covariance = compute_enu_covariance(result.map_from_camera, result.covariance, map.datum)
    sigmas = compute_attitude_sigmas(covariance, pose["heading"], pose["pitch"])
    return (
        f"at {pose['latitude']:.6f},{pose['longitude']:.6f} ± {compute_horizontal_sigma(covariance):.0f} m, "
        f"altitude {pose['altitude']:.0f} ± {math.sqrt(covariance[2, 2]):.0f} m",
        ", ".join(f"{name} {pose[name]:z.2f}° ± {sigma:.2f}°" for name, sigma in zip(ANGLE_NAMES, sigmas)),
    )
