"""Locating a sequence of synchronized images from the cameras of one robot."""

import math
import time
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.imaging.images import convert_to_uint8
from reloc_core.localizer import Localizer, enforce_prior
from reloc_core.motion import Motion
from reloc_core.poses import Array
from reloc_core.result import Result, add_alignment_covariance
from reloc_core.rig.camera_view import CameraView
from reloc_core.rig.verifier import RigSolution, refuse_rig, solve_rig
from reloc_core.runtime.arguments import parse_rigid_pose
from reloc_core.runtime.threads import limit_blas_threads
from reloc_core.tracker import Tracker
from reloc_core.verification.prior import Prior, parse_optional_prior
from reloc_core.verification.verifier import is_acceptable

MOUNT_SIGMA_METERS, MOUNT_SIGMA_DEGREES = 0.01, 0.6  # on each axis, of a mount that was measured by hand


@dataclass(frozen=True)
class RigResult:
    """A rejected result has a `reason` and no pose."""

    map_from_base: Array | None = None
    covariance: Array | None = None  # of the base, with the errors of the mounts
    georeference_covariance: Array | None = None  # the part of `covariance` that is the map's error on the Earth
    reason: str | None = None  # a key of REASON_DESCRIPTIONS
    ms: float = 0.0
    results: tuple[Result, ...] = ()  # of each camera: its own pose if it contributed, or else a reason

    @property
    def ok(self) -> bool:
        return self.map_from_base is not None


class Rig:
    """Tracks a base with several cameras. It uses the cascade, whatever the method of `localizer`."""

    def __init__(
        self,
        localizer: Localizer,
        mount_sigma: float = MOUNT_SIGMA_METERS,
        mount_sigma_degrees: float = MOUNT_SIGMA_DEGREES,
    ) -> None:
        """The sigmas are those of each mount's position, in map units, and of its rotation, on each axis."""
        sigmas = mount_sigma, mount_sigma_degrees
        if not all(isinstance(sigma, int | float) and 0 <= sigma < math.inf for sigma in sigmas):
            raise RelocError(f"mount_sigma and mount_sigma_degrees must be finite and at least 0; got {sigmas!r:.60}")
        self._mount_covariance = np.diag(np.repeat([mount_sigma, math.radians(mount_sigma_degrees)], 3) ** 2)
        self.trackers: list[Tracker] = []  # of each camera: its lens correction and its occluders
        self._motion, self._lost_count = Motion(), 0
        self.localizer = localizer

    @property
    def localizer(self) -> Localizer:
        return self._localizer

    @localizer.setter
    def localizer(self, localizer: Localizer) -> None:
        """As with `Tracker`, the predicted pose stays: it is verified in the new map like any other."""
        if not isinstance(localizer, Localizer):
            raise RelocError(f"localizer must be a Localizer; got {type(localizer).__name__}")
        if localizer.map.is_terrain:
            raise RelocError("a Rig needs a map with landmarks; in a terrain map, use one Tracker for each camera")
        self._localizer = localizer
        for tracker in self.trackers:
            tracker.localizer = localizer

    @limit_blas_threads()
    def locate(
        self,
        images: Sequence[Array | None],
        cameras: Sequence[Camera | None],
        base_from_cameras: Sequence[Array],
        masks: Sequence[Array | None] | None = None,
        prior: Prior | None = None,
    ) -> RigResult:
        """Estimate the base's pose. Each camera keeps its index between calls. `prior` is on the base's position."""
        start_time, prior = time.perf_counter(), parse_optional_prior(prior)
        check_lengths(images=images, cameras=cameras, base_from_cameras=base_from_cameras)
        masks = [None] * len(images) if masks is None else masks
        check_lengths(images=images, masks=masks)
        if len(self.trackers) != len(images):
            self.trackers = [Tracker(self.localizer) for _ in images]
        inputs = {
            index: (convert_to_uint8(image), camera, parse_rigid_pose(mount, f"base_from_cameras[{index}]"), mask)
            for index, (image, camera, mount, mask) in enumerate(zip(images, cameras, base_from_cameras, masks))
            if image is not None
        }
        for _ in range(2):  # If a lens has changed, start again without its history.
            views = {index: self._make_view(self.trackers[index], *each, prior) for index, each in inputs.items()}
            solution = self._solve_views(views, prior)
            results = {index: self._make_camera_result(view, solution) for index, view in views.items()}
            if not self._discard_contradicted_histories(results):
                break
        for index, view in views.items():
            # A camera that is located elsewhere is not lost: it must keep refusing the rig's pose.
            self.trackers[index].update_state(inputs[index][0], results[index] if results[index].ok else view.result)
        self._motion.add(None if solution.reason else solution.pose)
        is_searched = any(not view.is_blank for view in views.values())
        self._lost_count = self._lost_count + is_searched if solution.reason else 0
        camera_results = tuple(results.get(index, Result(reason="no_image")) for index in range(len(images)))
        ms = (time.perf_counter() - start_time) * 1000
        if solution.reason:
            return RigResult(reason=solution.reason, ms=ms, results=camera_results)
        base = add_alignment_covariance(self.localizer.map, Result(solution.pose, solution.covariance))
        return RigResult(solution.pose, base.covariance, base.georeference_covariance, None, ms, camera_results)

    def restart(self) -> None:
        """After a gap in the sequence: predict no pose, and search the next images in full."""
        self._motion.add(None)
        self._lost_count = 0
        for tracker in self.trackers:
            tracker.restart()

    def _make_view(
        self,
        tracker: Tracker,
        image: Array,
        camera: Camera | None,
        mount: Array,
        mask: Array | None,
        prior: Prior | None,
    ) -> CameraView:
        tracker.start_image(image, camera, mask)
        prior = prior and replace(prior, radius=prior.radius + float(np.linalg.norm(mount[:3, 3])))
        query = self.localizer.parse_query(
            image, camera, None, tracker.mask, SequenceState(tracker.lens_history, prior=prior)
        )
        return CameraView(self.localizer, query, mount, self._mount_covariance)

    def _solve_views(self, views: dict[int, CameraView], prior: Prior | None) -> RigSolution:
        """Search the camera that was located last first. The others track from the first acceptable pose."""
        indices = sorted(
            (index for index in views if not views[index].is_blank), key=lambda index: self.trackers[index].lost_count
        )
        if not indices:
            return refuse_rig("no_detail" if views else "no_image")
        anchor = None
        for index in indices:
            view, tracker = views[index], self.trackers[index]
            lost_count = tracker.lost_count if anchor else min(tracker.lost_count, self._lost_count)
            view.search_poses(
                anchor.pose if anchor else self._motion.expected, tracker.make_state(view.prior, lost_count)
            )
            anchor = anchor or next((seed for seed in view.seeds if is_acceptable(seed.candidate)), None)
        return solve_rig([views[index] for index in indices], prior)

    def _discard_contradicted_histories(self, results: dict[int, Result]) -> bool:
        """Return whether there were any."""
        indices = [index for index, each in results.items() if each.intrinsics and each.intrinsics.contradicts_history]
        for index in indices:
            self.trackers[index].lens_history = None
        return bool(indices)

    def _make_camera_result(self, view: CameraView, solution: RigSolution) -> Result:
        if measurement := solution.contributions.get(view):
            return replace(add_alignment_covariance(self.localizer.map, measurement.result), ms=view.ms)
        result = view.result
        if result.ok:
            result = Result(
                reason=solution.reason or "ambiguous", best_guess=result.map_from_camera, evidence=result.evidence
            )
        return replace(enforce_prior(result, view.prior) if view.prior else result, ms=view.ms)


def check_lengths(**sequences: object) -> None:
    lengths = {
        name: len(value) if isinstance(value, Sized) and np.iterable(value) else 0 for name, value in sequences.items()
    }
    if len({*lengths.values()}) > 1 or 0 in lengths.values():
        raise RelocError(
            f"{', '.join(sequences)} must be sequences with one item for each camera; got the lengths {lengths}"
        )
