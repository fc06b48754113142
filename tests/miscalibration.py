"""Images and calibrations that disagree."""

from dataclasses import replace

import cv2
import numpy as np
import yaml

from reloc_core.poses import make_pose

RECTIFICATION = cv2.Rodrigues(np.radians([1.0, -2.0, 0.5]))[0]
BARREL_DISTORTION = (-0.2, 0.05, 0.0, 0.0, 0.0)


def scale_focal_length(camera, factor):
    return replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)


def write_full_calibration(path, raw_camera, projection, rotation=RECTIFICATION):
    """A calibration with K, D, R and P. `projection` is P's left 3×3 block."""
    fields = {
        "image_width": raw_camera.width,
        "image_height": raw_camera.height,
        "camera_matrix": raw_camera.matrix.ravel().tolist(),
        "distortion_coefficients": list(raw_camera.distortion),
        "rectification_matrix": np.ravel(rotation).tolist(),
        "projection_matrix": (projection @ np.eye(3, 4)).ravel().tolist(),
    }
    path.write_text(yaml.safe_dump(fields))
    return path


def compute_unrectified_pose(map_from_rectified):
    return map_from_rectified @ make_pose(RECTIFICATION, np.zeros(3))
