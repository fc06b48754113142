"""What became of one image: a pose of the reported frame, or the reason for refusing it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reloc_core import Camera, Result, RigResult
from reloc_core.correction_report import describe_correction, format_lens_correction
from reloc_core.poses import Array, invert_pose
from reloc_core.transforms import stamp_to_seconds, transform_pose_with_covariance
from reloc_node.relocalizer.camera_subscriber import ReceivedImage
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.floors.search import View


@dataclass(frozen=True)
class ProcessingResult:
    """`estimate` is the pose and covariance of the reported frame; without one, `reason` and `detail` say why."""

    received: ReceivedImage
    image: Array | None = None
    camera: Camera | None = None
    mask: Array | None = None
    floor: Floor | None = None  # that `result` is in
    result: Result | None = None
    estimate: tuple[Array, Array] | None = None
    reason: str = ""
    detail: str = ""
    rig_result: RigResult | None = None  # of the synchronized images that this one was located with
    has_uncertain_mount: bool = False  # which the estimate's covariance covers

    @property
    def stamp(self) -> float:
        return stamp_to_seconds(self.received.message.header.stamp)

    @property
    def view(self) -> View:
        assert self.image is not None and self.camera is not None
        return View(self.image, self.camera, self.mask)

    def with_refusal(self, reason: str, detail: Any) -> ProcessingResult:
        return replace(self, estimate=None, reason=reason, detail=str(detail))

    def with_result(self, result: Result, floor: Floor) -> ProcessingResult:
        """The estimate is the camera's pose."""
        processed = replace(self, floor=floor, result=result)
        if result.map_from_camera is None or result.covariance is None:
            return processed.with_refusal(result.reason or "", floor.get_reason_description(result.reason))
        return replace(processed, estimate=(result.map_from_camera, result.covariance), reason="", detail="")

    def with_rig_estimate(self) -> ProcessingResult:
        assert self.rig_result and self.rig_result.map_from_base is not None and self.rig_result.covariance is not None
        return replace(self, estimate=(self.rig_result.map_from_base, self.rig_result.covariance))

    def compute_georeference_covariance(self) -> Array:
        """The part of the estimate's covariance that is the map's georeferencing error."""
        if (result := self.result) is None or result.georeference_covariance is None:
            return np.zeros((6, 6))
        if self.rig_result and self.rig_result.georeference_covariance is not None:
            return self.rig_result.georeference_covariance
        map_from_camera = result.map_from_camera
        assert self.estimate is not None and map_from_camera is not None
        camera_from_base = invert_pose(map_from_camera) @ self.estimate[0]
        return transform_pose_with_covariance(map_from_camera, result.georeference_covariance, camera_from_base)[1]

    def compute_navigation_estimate(self) -> tuple[Array, Array]:
        """The robot navigates in the map's own frame, so the georeferencing error belongs only in reloc/fix."""
        assert self.estimate is not None
        return self.estimate[0], self.estimate[1] - self.compute_georeference_covariance()

    def format_correction(self) -> str | None:
        """How locating corrected `camera`: empty if it did not, and None if the image did not test it."""
        if not (self.camera and self.result and self.result.intrinsics):
            return None
        return format_lens_correction(describe_correction(self.result.intrinsics.camera, self.camera))
