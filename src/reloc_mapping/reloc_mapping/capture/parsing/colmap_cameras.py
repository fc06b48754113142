"""COLMAP's camera models."""

from collections.abc import Sequence

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera

# By COLMAP's model name: the focal length count, the parameter count and reloc's distortion model.
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": (1, 3, "plumb_bob"),
    "PINHOLE": (2, 4, "plumb_bob"),
    "SIMPLE_RADIAL": (1, 4, "plumb_bob"),
    "RADIAL": (1, 5, "plumb_bob"),
    "OPENCV": (2, 8, "plumb_bob"),
    "FULL_OPENCV": (2, 12, "rational_polynomial"),
    "SIMPLE_FISHEYE": (1, 3, "equidistant"),
    "FISHEYE": (2, 4, "equidistant"),
    "SIMPLE_RADIAL_FISHEYE": (1, 4, "equidistant"),
    "RADIAL_FISHEYE": (1, 5, "equidistant"),
    "OPENCV_FISHEYE": (2, 8, "equidistant"),
}


def convert_colmap_camera(model: str, width: int, height: int, parameters: Sequence[float]) -> Camera:
    if model not in CAMERA_MODELS:
        raise RelocError(f"the camera model {model} is not supported; run colmap image_undistorter first")
    focal_count, parameter_count, distortion_model = CAMERA_MODELS[model]
    if len(parameters) != parameter_count:
        raise RelocError(f"a {model} camera has {parameter_count} parameters, not {len(parameters)}")
    fx, fy, cx, cy, *distortion = map(float, [parameters[0], *parameters[focal_count - 1 :]])
    return Camera(width, height, fx, fy, cx - 0.5, cy - 0.5, distortion_model, tuple(distortion))
