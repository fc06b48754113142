"""Inference helpers for all networks: the ONNX Runtime session, input preprocessing and dropout masks."""

import os

# ONNX Runtime reads this as it is imported. Without it, it stores a device identifier and uploads usage events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import onnxruntime

from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import reproject_image, shrink_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import Array

onnxruntime.disable_telemetry_events()  # for a program that imported ONNX Runtime before reloc_core


def create_inference_session(onnx_model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # A second thread gains little on a network this small, and takes a core from the robot's other processes.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(onnx_model, options, ["CPUExecutionProvider"])


def warp_to_camera(camera: Camera, pyramid: Pyramid) -> tuple[Array, Camera]:
    """The image resampled into the lower-resolution `camera`, and the camera of the reduced image it is read from."""
    level = pyramid.select_level(camera.focal_length)
    source = pyramid.camera.resize_intrinsics(*(max(1, side >> level) for side in pyramid.camera.size))
    return reproject_image(shrink_image(pyramid[0], source.size), source, camera), source


def convert_to_color(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def normalize_image(image: Array, size: tuple[int, int] | None = None) -> Array:
    """Float BGR with zero mean and unit standard deviation, for invariance to exposure."""
    image = convert_to_color(cv2.resize(image, size, interpolation=cv2.INTER_AREA) if size else image)
    mean, std = (value.item() for value in cv2.meanStdDev(image.reshape(len(image), -1)))
    return cv2.addWeighted(image, 1 / (std + 1), image, 0, -mean / (std + 1), dtype=cv2.CV_32F)


def make_dropout_masks(uniform_samples: Array, dropout_rate: float) -> Array:
    return ((uniform_samples >= dropout_rate) / (1 - dropout_rate)).astype("float32")
