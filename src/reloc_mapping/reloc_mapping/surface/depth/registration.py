"""Registering a depth sensor's images to the color camera, with a calibration estimated from the capture."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import least_squares

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview import depth_maps
from reloc_mapping.multiview.keyframe_selection import KeyframeSelection, select_keyframes
from reloc_mapping.multiview.triangulation import triangulate_frames
from reloc_mapping.parallel import map_in_threads

DEPTH_SIDE_PIXELS = 640
MIN_LANDMARK_COUNT, MAX_FRAME_COUNT = 300, 30
FINITE_DIFFERENCE_STEP = 0.004  # about a pixel, so that derivatives measure depth gradients and not sensor noise
MAX_ERROR_RATIO = 0.88  # of the landmarks' median error after a correction to that before it


@dataclass(frozen=True)
class DepthSensorCalibration:
    """The depth camera's intrinsics, position and depth scale, relative to the color camera."""

    focal_ratio: float  # its focal length over the color camera's
    principal_point_offset: Array  # in focal lengths
    position: Array  # in the color camera's optical frame
    depth_scale: float  # the measured value for a true depth of 1

    def make_depth_camera(self, camera: Camera) -> Camera:
        cx, cy = (
            camera.cx + self.principal_point_offset[0] * camera.fx,
            camera.cy + self.principal_point_offset[1] * camera.fy,
        )
        return Camera(*camera.size, camera.fx * self.focal_ratio, camera.fy * self.focal_ratio, cx, cy)

    def register_depth(self, depth: Array, camera: Camera) -> Array:
        """Reproject `depth` into the color camera, whose intrinsics are `camera`."""
        depth_camera, (y, x) = self.make_depth_camera(camera), np.nonzero(depth)
        z = depth[y, x] / self.depth_scale
        color_z = np.maximum(z + self.position[2], 1e-9)
        x = np.rint(((x - depth_camera.cx) / depth_camera.fx * z + self.position[0]) / color_z * camera.fx + camera.cx)
        y = np.rint(((y - depth_camera.cy) / depth_camera.fy * z + self.position[1]) / color_z * camera.fy + camera.cy)
        in_bounds_mask = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
        inverse_depth = np.zeros(depth.shape, np.float32)
        np.maximum.at(
            inverse_depth.ravel(),
            (y * camera.width + x)[in_bounds_mask].astype(int),
            1 / color_z[in_bounds_mask].astype("f4"),
        )
        closed_inverse_depth = cv2.morphologyEx(inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        return depth_maps.invert_depth(np.where(inverse_depth > 0, inverse_depth, closed_inverse_depth))


def register_depth_maps(frames: list[Frame], cache: Cache) -> list[Frame]:
    """Return `frames` with registered depth, or unchanged where no calibration significantly reduces the error."""
    depth_frames = [frame for frame in frames if frame.depth_path]
    calibrations = {
        camera: calibrate_depth_sensor([frame for frame in depth_frames if frame.camera == camera], cache)
        for camera in dict.fromkeys(frame.camera for frame in depth_frames)
    }

    def register_frame(frame: Frame) -> Frame:
        if not frame.depth_path or not (calibration := calibrations[frame.camera]):
            return frame
        camera = depth_maps.downscale_camera(frame.camera, DEPTH_SIDE_PIXELS)
        depth = calibration.register_depth(depth_maps.resize_depth(frame.read_depth(), camera.size), camera)
        return depth_maps.store_depth(frame, depth, cache)

    return list(map_in_threads(register_frame, frames))


def calibrate_depth_sensor(frames: list[Frame], cache: Cache) -> DepthSensorCalibration | None:
    """Fit a calibration to points triangulated from one camera's images. None unless it reduces the error."""
    if not any(frame.read_depth().any() for frame in subsample_uniformly(frames, 12)):
        return None
    problem = DepthCalibrationProblem(cache.load_or_compute(select_keyframes, frames))
    parameters = np.zeros(7)
    initial_errors = problem.compute_errors(parameters)
    if np.isfinite(initial_errors).sum() < MIN_LANDMARK_COUNT:
        return None
    parameters[6] = -np.nanmedian(initial_errors)
    for _ in range(5):
        parameters = problem.refine_parameters(parameters)
    errors = np.abs([initial_errors, problem.compute_errors(parameters)])
    initial_errors, final_errors = errors[:, np.isfinite(errors).all(axis=0)]
    is_improvement = len(final_errors) >= MIN_LANDMARK_COUNT and np.median(final_errors) < min(
        MAX_ERROR_RATIO * np.median(initial_errors) - 5e-4, 0.03
    )
    return problem.make_calibration(parameters) if is_improvement else None


class DepthCalibrationProblem:
    """Landmarks and the depth maps of their frames. A calibration has 7 parameters, all 0 for a registered sensor."""

    def __init__(self, keyframes: KeyframeSelection) -> None:
        frames, self.median_depth = subsample_uniformly(keyframes.frames, MAX_FRAME_COUNT), keyframes.median_depth
        self.camera = depth_maps.downscale_camera(frames[0].camera, 320)
        clouds = [result.points for result in triangulate_frames(frames, keyframes.frames, self.median_depth, 4)]
        depths = [depth_maps.resize_depth(frame.read_depth(), self.camera.size) for frame in frames]
        self.points, self.frame_indices = (
            np.concatenate(clouds),
            np.repeat(np.arange(len(clouds)), list(map(len, clouds))),
        )
        self.inverse_depths = depth_maps.invert_depth(np.array(depths))
        self.valid_masks = (self.inverse_depths > 0).astype(np.float32)

    def make_calibration(self, parameters: Array) -> DepthSensorCalibration:
        return DepthSensorCalibration(
            np.exp(parameters[0]), parameters[1:3], parameters[3:6] * self.median_depth, np.exp(parameters[6])
        )

    def compute_errors(self, parameters: Array) -> Array:
        """Return the log of each landmark's depth over the measured depth; NaN where there is no measurement."""
        calibration = self.make_calibration(parameters)
        sensor_points = self.points - calibration.position
        x, y = calibration.make_depth_camera(self.camera).project_points(sensor_points).T
        inverse_depths, valid_weights = (
            map_coordinates(image, (self.frame_indices, y, x), order=1)
            for image in (self.inverse_depths, self.valid_masks)
        )
        return np.log(
            np.where(
                (valid_weights > 0.999) & (sensor_points[:, 2] > 0),
                inverse_depths * sensor_points[:, 2] * calibration.depth_scale,
                np.nan,
            )
        )

    def refine_parameters(self, parameters: Array) -> Array:
        """Run a robust least-squares solve from `parameters`, over the landmarks that have a measurement there."""
        initial_errors = self.compute_errors(parameters)
        if not (valid_mask := np.isfinite(initial_errors)).any():
            return parameters
        noise_scale = np.median(np.abs(initial_errors[valid_mask])) + 1e-6

        def compute_residuals(parameters: Array) -> Array:
            errors = self.compute_errors(parameters)
            return np.concatenate(
                [np.where(np.isfinite(errors), errors, initial_errors)[valid_mask] / noise_scale, parameters[:6] / 0.1]
            )

        def compute_jacobian(parameters: Array) -> Array:
            return np.transpose(
                [
                    compute_residuals(parameters + step) - compute_residuals(parameters - step)
                    for step in FINITE_DIFFERENCE_STEP * np.eye(7)
                ]
            ) / (2 * FINITE_DIFFERENCE_STEP)

        return least_squares(compute_residuals, parameters, compute_jacobian, loss="cauchy", max_nfev=10).x
