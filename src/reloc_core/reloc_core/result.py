"""The result of localizing an image: a pose with its covariance, or a rejection reason."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reloc_core.cascade import MethodResult
from reloc_core.geometry.camera import Camera
from reloc_core.map.alignment_uncertainty import compute_focal_covariance
from reloc_core.map.container import Map
from reloc_core.poses import Array, make_pose, pose_to_quaternion
from reloc_core.verification.evidence import Evidence
from reloc_core.verification.intrinsics import IntrinsicsEstimate

REASON_DESCRIPTIONS = {
    "unreadable_image": "The image could not be decoded.",
    "bad_calibration": "The calibration is empty, or fits no scaling of the image.",
    "no_detail": "The image is blank: check the lens, the exposure and the light.",
    "not_in_map": "The view matches nothing in the map: capture this area, or check that the map is the right one.",
    "weak_support": "Too few landmarks match the map: the view is occluded, changed or far from the capture.",
    "overexposed": "Most of the image is saturated: shorten the exposure.",
    "contradicted": "Part of the view has other texture than the map: it is a look-alike, or the scene has changed.",
    "ambiguous": "The view fits more than one location: point the camera towards something distinctive.",
    "outside_prior": "The view fits a location outside the prior: check the prior's position, or increase its radius.",
    "inconsistent_rig": "The rig's cameras give different poses: check their mounts and their synchronization.",
    "no_skyline": "Too little of the skyline is visible: point the camera at mountains against a clear sky.",
    "flat_skyline": "The skyline has too little shape to give a direction: point the camera at distinct summits.",
    "needs_prior": "The focal length and the position are both unknown: give a calibration, or a rough position.",
    "no_image": "The rig had no image from this camera.",
    "mirrored": "The image fits the map better when flipped: disable mirroring in the camera's driver.",
    "wrong_focal_length": "The view neither confirms nor corrects the calibration: give this camera's own calibration.",
    "disputed": "The coarse pose's error is larger than its covariance allows: use the cascade.",
    "uncertain": "The view does not constrain the pose: include more of the scene, near and far.",
}


@dataclass(frozen=True)
class Result:
    """A rejected result has a `reason` and no pose; `best_guess` then holds the rejected pose, if there was one."""

    map_from_camera: Array | None = None
    covariance: Array | None = None
    source: str | None = None  # regressor, retrieval, refined, matched, tracked or skyline
    reason: str | None = None  # a key of REASON_DESCRIPTIONS
    inliers: int = 0
    inlier_pixels: Array | None = None  # in the caller's image
    best_guess: Array | None = None
    ms: float = 0.0
    georeference_covariance: Array | None = None  # the part of `covariance` that is the map's error on the Earth
    evidence: Evidence | None = None  # of the cascade's best pose, accepted or not
    intrinsics: IntrinsicsEstimate | None = None  # of the cascade's accepted pose; its camera has any correction
    refined_camera: Camera | None = None  # of a pose or best guess in a terrain map, with the refined focal length

    @property
    def ok(self) -> bool:
        return self.map_from_camera is not None

    def to_json_row(self, include_best_guess: bool = False) -> dict[str, Any]:
        """The fields of a line of `reloc locate --json`."""
        row: dict[str, Any] = (
            {"status": "ok", "source": self.source} if self.ok else {"status": "refused", "reason": self.reason}
        )
        pose = self.best_guess if include_best_guess and not self.ok else self.map_from_camera
        if pose is not None:
            row |= {"position": pose[:3, 3].tolist(), "orientation": pose_to_quaternion(pose).tolist()}
        if self.covariance is not None:
            row |= {"covariance": self.covariance.ravel().tolist(), "inliers": self.inliers}
        return row | {"ms": round(self.ms, 3)}


def convert_estimate(map: Map, method_result: MethodResult, local_covariance: Array, camera: Camera) -> Result:
    """Accept the estimate. Add every error to `local_covariance`, which is its model's, but that of the map's frame."""
    source, estimate, _, candidate, _ = method_result
    assert estimate
    evidence, intrinsics = (candidate.evidence, candidate.intrinsics) if candidate else (None, None)
    covariance = local_covariance + estimate.intrinsics_covariance + estimate.ambiguity_covariance
    if evidence and "keyframe_covariances" in map.layers:
        layer, position = map.keyframe_covariances, estimate.pose[:3, 3]
        covariance += layer.compute_pose_covariance(map.keyframes, evidence.keyframe_indices, position)
    pose, covariance = (
        convert_to_map_pose(map, estimate.pose, camera),
        map.map_from_local.transform_covariance(covariance),
    )
    focal_sigma = max(map.focal_sigma, map.alignment.focal_sigma if map.alignment else 0.0)
    if focal_sigma and not has_same_focal_length(camera, map.camera):
        covariance += compute_focal_covariance(pose, estimate.depth * map.map_from_local.scale, focal_sigma)
    pixels = camera.project_points(estimate.inlier_rays)
    return Result(pose, covariance, source, None, len(pixels), pixels, evidence=evidence, intrinsics=intrinsics)


def add_alignment_covariance(map: Map, result: Result) -> Result:
    """Add the error of the fit that gave the map its frame to an accepted `result`."""
    if not (alignment := map.alignment):
        return result
    assert result.map_from_camera is not None
    covariance = alignment.compute_pose_covariance(result.map_from_camera[:3, 3])
    georeference_covariance = covariance if alignment.is_georeference else None
    return replace(result, covariance=result.covariance + covariance, georeference_covariance=georeference_covariance)


def convert_to_map_pose(map: Map, local_pose: Array, camera: Camera) -> Array:
    return map.map_from_local.transform_pose(local_pose) @ get_image_from_optical(camera)


def has_same_focal_length(camera: Camera, other: Camera) -> bool:
    """Whether the focal lengths are equal relative to the image widths."""
    return math.isclose(camera.fx / camera.width, other.fx / other.width, rel_tol=1e-4)


def get_image_from_optical(camera: Camera) -> Array:
    """The rotation that rectification applies to the camera's optical frame."""
    return make_pose(np.reshape(camera.rectification, (3, 3)), np.zeros(3)) if camera.rectification else np.eye(4)
