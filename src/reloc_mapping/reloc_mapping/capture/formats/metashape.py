"""Metashape's (PhotoScan's) export of cameras as XML."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.geodesy import ecef_to_enu, ecef_to_geodetic
from reloc_core.io.calibration_fields import is_zero
from reloc_core.io.text_file import read_text
from reloc_core.poses import Similarity, make_pose
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import format_name_list, list_files_with_suffix, require_single
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture, sort_records
from reloc_mapping.capture.parsing.text_parsing import (
    MAX_COORDINATE,
    MAX_TEXT_BYTES,
    has_text_near_start,
    parse_pose_matrix,
    wrap_parse_errors,
)

EARTH_RADIUS_METERS = 6_378_137.0
INTRINSIC_NAMES = ("f", "fx", "fy", "cx", "cy", "b1", "b2", "skew")
# Each sensor type's model, and its coefficients in OpenCV's order: Metashape's p1 and p2 are swapped.
SENSOR_MODELS = {
    "frame": ("plumb_bob", ("k1", "k2", "p2", "p1", "k3")),
    "fisheye": ("equidistant", ("k1", "k2", "k3", "k4")),
}


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    files = list_files_with_suffix(path, ".xml")
    return require_single(
        [file for file in files if file == path or has_text_near_start(file, "<chunk")], "Metashape exports"
    )


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    with wrap_parse_errors(path, "Metashape's XML of cameras"):
        chunks = ElementTree.fromstring(read_text(path, MAX_TEXT_BYTES, "a Metashape export").strip()).findall("chunk")
        if len(chunks) != 1:
            raise RelocError(f"has {len(chunks)} chunks; export the cameras of one chunk from Metashape")
        chunk = chunks[0]
        cameras = [
            camera for camera in chunk.iterfind("cameras//camera") if camera.get("enabled") not in ("false", "0")
        ]
        # Each component has a frame of its own, so only the largest is used.
        component_ids = [camera.get("component_id", "") for camera in cameras if camera.findtext("transform")]
        component_id = max(dict.fromkeys(component_ids), key=component_ids.count, default="")
        aligned_cameras = {
            element: None
            for element in cameras
            if element.findtext("transform") and element.get("component_id", "") == component_id
        }
        sensors = {sensor.attrib["id"]: sensor for sensor in chunk.iterfind("sensors/sensor")}
        component_transforms = [
            element.find("transform")
            for element in chunk.iterfind("components/component")
            if element.get("id") == component_id
        ]
        world_from_chunk = _parse_similarity(
            next((element for element in [*component_transforms, chunk.find("transform")] if element is not None), None)
        )
        records = [
            ImageRecord(
                camera.attrib["label"],
                _parse_camera(sensors[camera.attrib["sensor_id"]]),
                world_from_chunk.transform_pose(parse_pose_matrix(camera.findtext("transform", "").split())),
            )
            for camera in aligned_cameras
        ]
        unaligned_labels = [camera.attrib["label"] for camera in cameras if camera not in aligned_cameras]
    notes = (
        (f"skipped {len(unaligned_labels)} cameras not aligned with the rest: {format_name_list(unaligned_labels)}",)
        if unaligned_labels
        else ()
    )
    has_reference = chunk.find(".//reference[@x]") is not None or chunk.find(".//reference[@d]") is not None
    capture = build_capture(
        path, path.parent, sort_records(records), options, has_reference and world_from_chunk.scale != 1, notes=notes
    )
    is_earth_centered = abs(np.linalg.norm(world_from_chunk.translation) / EARTH_RADIUS_METERS - 1) < 0.005
    return (
        _convert_capture_to_enu(capture)
        if is_earth_centered and not chunk.findtext("reference", "").startswith("LOCAL")
        else capture
    )


def _parse_similarity(transform: Element | None) -> Similarity:
    if transform is None:
        return Similarity()
    rotation = np.array(transform.findtext("rotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
    translation = np.array(transform.findtext("translation", "0 0 0").split(), float)
    pose, scale = parse_pose_matrix(make_pose(rotation, translation)), float(transform.findtext("scale", "1"))
    if not 1 / MAX_COORDINATE < scale < MAX_COORDINATE:
        raise ValueError(f"the chunk's scale is {scale}")
    return Similarity(scale, pose[:3, :3], translation)


def _parse_camera(sensor: Element) -> Camera:
    calibrations = sorted(sensor.findall("calibration"), key=lambda element: element.get("class") != "adjusted")
    sensor_type = sensor.get("type", "frame")
    if not calibrations or sensor_type not in SENSOR_MODELS:
        raise RelocError(f"the sensor {sensor.get('label')!r} is not a calibrated frame or fisheye camera; disable it")
    calibration = calibrations[0]
    resolution = [*calibration.findall("resolution"), *sensor.findall("resolution")][0]
    width, height = int(resolution.attrib["width"]), int(resolution.attrib["height"])
    model, coefficient_names = SENSOR_MODELS[sensor_type]
    values = {element.tag.lower(): element.text or "" for element in calibration if element.tag != "resolution"}
    for name in sorted(values.keys() - {*INTRINSIC_NAMES, *coefficient_names}):
        if name == "corrections" or not is_zero(values[name].strip()):
            raise RelocError(
                f"{name} of the {sensor_type} sensor {sensor.get('label')!r} is not supported; optimise without it"
            )
    f, fx, fy, cx, cy, b1, b2, skew = (float(values.get(name, 0)) for name in INTRINSIC_NAMES)
    if f:  # older versions give fx, fy and skew, and measure the centre from the corner
        fx, fy, cx, cy = f + b1, f, cx + width / 2, cy + height / 2
    distortion = tuple(float(values.get(name, 0)) for name in coefficient_names)
    return Camera(width, height, fx, fy, cx - 0.5, cy - 0.5, model, distortion, skew=(b2 or skew) / fx)


def _convert_capture_to_enu(capture: Capture) -> Capture:
    """Metashape stores a georeferenced chunk in Earth-centered axes, which are unsuitable for navigation."""
    origin = capture.frames[0].map_from_camera[:3, 3]
    latitude, longitude, altitude = ecef_to_geodetic(origin).tolist()
    rotation = ecef_to_enu(origin + 1000 * np.eye(3), (latitude, longitude, altitude)).T / 1000
    frames = [frame.apply_transform(Similarity(1, rotation, -rotation @ origin)) for frame in capture.frames]
    return replace(capture, frames=frames, metric=True, datum=(latitude, longitude, altitude))
