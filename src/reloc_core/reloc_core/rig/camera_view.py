"""One camera's image in a rig: its own search, and its measurements at the other cameras' poses."""

import time
from dataclasses import replace

from reloc_core.hypotheses.generators import ALL_GENERATORS, Generators, Query, SequenceState
from reloc_core.localizer import Localizer, is_blank, make_query_result
from reloc_core.poses import Array, invert_pose
from reloc_core.result import Result, convert_estimate, convert_to_map_pose
from reloc_core.rig.measurement import Measurement
from reloc_core.transforms import transform_pose_with_covariance
from reloc_core.verification.verifier import COMPETING_RANK_RATIO, compute_max_sigma, is_acceptable, is_poolable


class CameraView:
    def __init__(self, localizer: Localizer, query: Query, base_from_camera: Array, mount_covariance: Array) -> None:
        """`mount_covariance` is of the camera's pose on the base. It is isotropic, so it holds in any axes."""
        self._localizer, self._query = localizer, replace(query, is_pooled=True)
        self._base_from_camera, self._camera_from_base = base_from_camera, invert_pose(base_from_camera)
        self._mount_covariance, self.is_blank = mount_covariance, is_blank(query.image_pyramid[0])
        self.prior = query.state.prior  # on the camera's position
        self.result = Result(reason="no_detail")  # of the camera alone
        self.seeds: list[Measurement] = []  # the poses that its searches propose
        self.is_mirrored = self.has_full_search = False
        self.ms = 0.0
        self._measurements: list[Measurement] = []

    def search_poses(self, map_from_base: Array | None, state: SequenceState) -> None:
        """Run the cascade, tracking from `map_from_base`. Each competitor is a seed with the best pose's evidence."""
        self._query = replace(self._query, state=state)
        self.has_full_search |= state.generators == ALL_GENERATORS
        self.result, measurements = self._run_cascade(self._query, map_from_base)
        self.is_mirrored |= self.result.reason == "mirrored"
        self._measurements += measurements
        self.seeds += [each for each in measurements if is_poolable(each.candidate)]

    def search_in_full(self, map_from_base: Array) -> None:
        self.seeds, self._measurements = [], []
        self.search_poses(map_from_base, SequenceState(self._query.state.lens_history))

    def track_pose(self, map_from_base: Array) -> Measurement | None:
        """Refine this pose alone."""
        query = replace(self._query, state=self._make_tracking_state(), prior=None, measures_near_only=True)
        return next(iter(self._run_cascade(query, map_from_base)[1]), None)

    def measure_seed(self, seed: Measurement) -> Measurement | None:
        """This camera's measurement at another camera's `seed`, if it has one."""
        if not self._find_measurement(seed) and (tracked := self.track_pose(seed.pose)):
            is_new = all(each.rank < COMPETING_RANK_RATIO * tracked.rank for each in self.seeds)
            if is_new and is_poolable(tracked.candidate):  # It may decide the rig's pose, so its aliases count.
                self.search_poses(tracked.pose, self._make_tracking_state())
            else:
                self._measurements.append(tracked)
        return self._find_measurement(seed)

    def prefers_other_pose(self, measurement: Measurement | None) -> bool:
        """Whether it has an acceptable pose that fits clearly better than `measurement`."""
        rank = measurement.rank if measurement else 0.0
        return any(COMPETING_RANK_RATIO * each.rank >= rank for each in self.seeds if is_acceptable(each.candidate))

    def fits_better_flipped(self, measurement: Measurement) -> bool:
        """The cascade's own test needs an acceptable pose, which a weak view has neither way."""
        query = Query(self._query.image_pyramid.flip_horizontally(), checks_camera=False)
        flipped = self._localizer.run_method("cascade", query).method_result.candidate
        return flipped is not None and flipped.is_plausible and flipped.rank > measurement.rank

    def _make_tracking_state(self) -> SequenceState:
        return replace(self._query.state, generators=Generators.TRACKING)

    def _find_measurement(self, seed: Measurement) -> Measurement | None:
        return max(filter(seed.agrees_with, self._measurements), key=lambda each: each.rank, default=None)

    def _run_cascade(self, query: Query, map_from_base: Array | None) -> tuple[Result, list[Measurement]]:
        """The camera's own result, and the measurements of its best pose and of the competitors of a refused one."""
        start_time, localizer = time.perf_counter(), self._localizer
        if map_from_base is not None:
            pose = map_from_base @ self._base_from_camera
            query = replace(query, near=localizer.convert_to_local_pose(pose, query.image_pyramid.camera))
        estimator, method_result, _ = site_result = localizer.run_method("cascade", query)
        result = make_query_result(site_result, "cascade", query)
        self.ms += (time.perf_counter() - start_time) * 1000
        _, estimate, _, candidate, competitor_poses = method_result
        if not (estimate and candidate and candidate.is_plausible):
            return result, []
        if method_result.reason == "ambiguous":  # The rig compares the competitors itself.
            method_result = method_result._replace(estimate=candidate.to_estimate())
        map, model = estimator.map, estimator.cascade.uncertainty_model
        accepted = convert_estimate(map, method_result, model.compute_covariance(estimate), candidate.camera)
        assert accepted.map_from_camera is not None and accepted.covariance is not None
        (pose, covariance), (_, mount_covariance) = (
            transform_pose_with_covariance(accepted.map_from_camera, each, self._camera_from_base)
            for each in (accepted.covariance, self._mount_covariance)
        )
        scale = map.map_from_local.scale
        depth, max_sigma = estimate.depth * scale, compute_max_sigma(model, candidate, map.metric) * scale
        accepted = replace(accepted, evidence=result.evidence)
        best = Measurement(pose, covariance, mount_covariance, accepted, result.reason, candidate, depth, max_sigma)
        poses = [] if result.ok else [convert_to_map_pose(map, each, candidate.camera) for each in competitor_poses]
        competitors = [replace(best, pose=each @ self._camera_from_base, reason="ambiguous") for each in poses]
        return result, [best, *competitors]
