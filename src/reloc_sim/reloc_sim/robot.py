"""A wheeled robot in the atrium, with odometry drift. Each 60 s cycle has a stop, a kidnap and a camera occlusion."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from reloc_core.poses import Array, apply_pose_delta, make_look_at_pose
from reloc_sim.atrium import DEFAULT_SIZE_METERS, routes
from reloc_sim.atrium.sensors import simulate_camera_response, simulate_query_view
from reloc_sim.renderers import Renderer

# The scenario, in seconds from the start of a cycle.
CYCLE_SECONDS = 60.0
STOP_INTERVAL_SECONDS = (21.0, 27.0)
KIDNAP_TIME_SECONDS = 34.0
OCCLUSION_INTERVAL_SECONDS = (43.0, 53.0)
SPEED_PROFILE = make_interp_spline(
    [
        0,
        2,
        3,
        STOP_INTERVAL_SECONDS[0] - 1,
        *STOP_INTERVAL_SECONDS,
        STOP_INTERVAL_SECONDS[1] + 1,
        CYCLE_SECONDS - 1,
        CYCLE_SECONDS,
    ],
    [0, 0, 1, 1, 0, 0, 1, 1, 0],
    k=1,
)
DISTANCE_PROFILE = SPEED_PROFILE.antiderivative()

# In front of the axle and to the right, with a small yaw to the left and a small downward pitch.
BASE_FROM_CAMERA = make_look_at_pose((0.25, -0.1, 1.2), (1.25, 0.05, 1.12), (0, 0, 1))

# Systematic errors of undersized, unequal wheels. The reported covariance includes only VELOCITY_NOISE_SIGMAS.
ODOMETRY_SCALE_ERROR, YAW_DRIFT_RADIANS_PER_METER = 0.015, np.radians(0.2)
VELOCITY_NOISE_SIGMAS = np.array([0.02, 0.005, 0, 0, 0, 0.01])  # linear in m/s, then angular in rad/s


@dataclass(frozen=True)
class RobotState:
    map_from_base: Array  # ground truth
    odom_from_base: Array
    velocity: Array  # measured by the wheel odometry: linear and angular, in the base frame


def make_planar_pose(x: float, y: float, yaw: float) -> Array:
    return apply_pose_delta(np.eye(4), np.array([x, y, 0, 0, 0, yaw], float))


def is_camera_occluded(time: float) -> bool:
    return OCCLUSION_INTERVAL_SECONDS[0] <= time % CYCLE_SECONDS < OCCLUSION_INTERVAL_SECONDS[1]


class Robot:
    """Follows the second lap of the capture route, which is free of furniture. The kidnap returns it to the start."""

    def __init__(self, seed: int = 0) -> None:
        waypoints = routes.compute_capture_route(np.array(DEFAULT_SIZE_METERS, float), 300)[107:194, :2]
        arc_lengths = np.linalg.norm(np.diff(waypoints, axis=0, prepend=waypoints[:1]), axis=1).cumsum()
        self._route = CubicSpline(arc_lengths, waypoints)
        self._odometry_rng, self._camera_rng = np.random.default_rng(seed).spawn(2)
        self._time, self._odom_from_base = 0.0, np.eye(4)

    def compute_pose(self, time: float) -> Array:
        arc_length = self._compute_arc_length(time)
        (x, y), (dx, dy) = self._route(arc_length), self._route(arc_length, 1)
        return make_planar_pose(x, y, np.arctan2(dy, dx))

    def advance_to_time(self, time: float) -> RobotState:
        """Integrate the odometry up to `time` with the midpoint rule."""
        mid_time, duration = (self._time + time) / 2, time - self._time
        speed = float(SPEED_PROFILE(mid_time % CYCLE_SECONDS))
        (dx, dy), (ddx, ddy) = (self._route(self._compute_arc_length(mid_time), order) for order in (1, 2))
        velocity = speed * np.array(
            [1 + ODOMETRY_SCALE_ERROR, 0, 0, 0, 0, dx * ddy - dy * ddx + YAW_DRIFT_RADIANS_PER_METER]
        )
        velocity += speed * self._odometry_rng.normal(0, VELOCITY_NOISE_SIGMAS)
        x, y, *_, yaw_delta = velocity * duration
        half_rotation = make_planar_pose(0, 0, yaw_delta / 2)
        self._time, self._odom_from_base = (
            time,
            self._odom_from_base @ half_rotation @ make_planar_pose(x, y, 0) @ half_rotation,
        )
        return RobotState(self.compute_pose(time), self._odom_from_base, velocity)

    def capture_image(self, time: float, renderer: Renderer) -> Array:
        """Render the camera image at `time`, with the exposure, noise and blur of the atrium's queries."""
        view = renderer.render(self.compute_pose(time) @ BASE_FROM_CAMERA)
        if is_camera_occluded(time):
            return simulate_camera_response(np.full_like(view.image, 10), self._camera_rng, gain=1, noise_sigma=4)
        return simulate_query_view(view, self._camera_rng).image

    def _compute_arc_length(self, time: float) -> float:
        return float(
            (DISTANCE_PROFILE(time % CYCLE_SECONDS) - DISTANCE_PROFILE(KIDNAP_TIME_SECONDS))
            % DISTANCE_PROFILE(CYCLE_SECONDS)
        )
