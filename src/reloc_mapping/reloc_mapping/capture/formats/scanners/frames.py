"""Converting an app's frames to a capture: selects keyframes, rotates them upright, and removes ARKit's drift."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import get_stored_from_oriented, orient_pixels, resolve_orientation
from reloc_core.imaging.images import convert_to_bgr
from reloc_core.io.calibration_file import load_camera
from reloc_core.io.image_file import read_pixels
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import write_depth, write_image
from reloc_mapping.capture.checks.drift import remove_drift
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import (
    MAX_UNFILTERED_IMAGE_COUNT,
    select_keyframes_by_flow,
    subsample_uniformly,
)
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import wrap_parse_errors

ROTATIONS = (1, 3, 6, 8)  # the EXIF orientations that do not mirror
MIN_UPRIGHT_COSINE = 0.3  # between the images' mean up and the vertical; below it, the phone faced the floor
FRAME_NOTE = "the poses are in ARKit's frame, with y up; for a robot, make z up with `reloc align --level`"


@dataclass(frozen=True)
class ScanFrame:
    name: str
    stamp: float
    map_from_camera: Array  # the optical frame of the stored pixels
    intrinsics: Camera | tuple[float, ...]  # or fx, fy, cx and cy. ARKit's pixel convention is OpenCV's
    read_depth: Callable[[], Array]  # in meters, with 0 for unknown or unreliable


def drop_unreliable_depth(depth: Array, confidence: Array) -> Array:
    """Every app stores low confidence as 0. Their values for medium and high differ."""
    if confidence.shape != depth.shape:
        raise ValueError(f"the confidence has the shape {confidence.shape}, and the depth {depth.shape}")
    return np.where(confidence > 0, depth, 0)


def read_png_depth(root: Path, stem: str, options: CaptureOptions) -> Array:
    """From depth/, in millimeters, and from confidence/ if the export has that directory."""
    depth = read_pixels(path := root / "depth" / f"{stem}.png")[0]
    with wrap_parse_errors(path, "a one-channel 16-bit PNG, with a confidence image of its size"):
        if depth.ndim != 2 or depth.dtype != np.uint16:
            raise ValueError(f"it has the shape {depth.shape} and the type {depth.dtype}")
        if (root / "confidence").is_dir():
            depth = drop_unreliable_depth(depth, read_pixels(root / "confidence" / path.name)[0])
    return depth * (options.depth_unit or 0.001)


def read_images(directory: Path, scan_frames: list[ScanFrame]) -> Iterator[Array | RelocError]:
    """The stored pixels of each frame's file in `directory`, or the error of reading them."""
    for scan_frame in scan_frames:
        try:
            yield convert_to_bgr(read_pixels(directory / scan_frame.name)[0])
        except RelocError as error:
            yield error


def build_scan_capture(
    source: Path, scan_frames: list[ScanFrame], images: Iterable[Array | RelocError], output_directory: Path,
    options: CaptureOptions, is_optimized: bool = False,
) -> Capture:  # fmt: skip
    """`source` is the file or directory of the poses. `is_optimized` frames are keyframes with no drift."""
    if not scan_frames:
        raise RelocError(f"{source}: lists no frame with a pose; export the capture again")
    image_errors, names_without_depth = dict[str, RelocError](), list[str]()

    def stream_frames() -> Iterator[tuple[ScanFrame, Array]]:
        pairs = zip(scan_frames, images, strict=True)
        for scan_frame, image in tqdm(pairs, "reading frames", len(scan_frames), leave=False, disable=None):
            if isinstance(image, RelocError):
                image_errors[scan_frame.name] = image
            else:
                yield scan_frame, image

    use_all = is_optimized or len(scan_frames) <= MAX_UNFILTERED_IMAGE_COUNT
    calibration = load_camera(options.camera) if options.camera else None
    upright_orientation = find_upright_orientation([frame.map_from_camera for frame in scan_frames])
    frames: list[Frame] = []
    for scan_frame, image in stream_frames() if use_all else select_keyframes_by_flow(stream_frames()):
        size, path = image.shape[1::-1], output_directory / f"{len(frames)}.jpg"
        with wrap_parse_errors(f"{options.camera or source}, frame {scan_frame.name}", "a camera"):
            camera = make_camera(calibration or scan_frame.intrinsics, size)
        orientation, camera, stored_from_oriented = resolve_orientation(camera, size, upright_orientation)
        write_image(path, orient_pixels(image, orientation))
        try:
            depth_path = write_depth(path.with_suffix(".png"), orient_pixels(scan_frame.read_depth(), orientation))
        except RelocError:
            depth_path = None
            names_without_depth.append(scan_frame.name)
        pose = scan_frame.map_from_camera @ stored_from_oriented
        frames.append(Frame(scan_frame.name, camera, pose, path, depth_path, stamp=scan_frame.stamp))
    if not frames:
        raise next(iter(image_errors.values()))
    notes = [
        f"{len(names)} frames have no readable {kind}: {format_name_list(names)}"
        for kind, names in (("image, and were skipped", image_errors), ("depth", names_without_depth))
        if names
    ]
    capture = Capture(source, frames, metric=True, notes=(*notes, FRAME_NOTE))
    if is_optimized:
        return capture
    return remove_drift(replace(capture, frames=subsample_uniformly(frames)), is_odometry=True)


def make_camera(intrinsics: Camera | tuple[float, ...], size: tuple[int, int]) -> Camera:
    """Intrinsics with no image size are checked against `size`: a phone's principal point is near the center."""
    if isinstance(intrinsics, Camera):
        return intrinsics.adapt_to_image_size(*size)
    fx, fy, cx, cy = intrinsics
    if not np.allclose(np.divide((cx, cy), size), 0.5, atol=0.08):
        raise RelocError(
            f"the principal point ({cx:g}, {cy:g}) does not fit the {size[0]}×{size[1]} image; "
            "give the export as the app wrote it, or a calibration with --camera"
        )
    return Camera(*size, fx, fy, cx, cy)


def find_upright_orientation(poses: list[Array]) -> int:
    """An app stores the same side of the sensor at the top, however the phone is held."""
    up = np.mean(poses, axis=0)[1, :3]  # the map's y axis in the camera's frame
    cosines = {orientation: -up @ get_stored_from_oriented(orientation)[:3, 1] for orientation in ROTATIONS}
    orientation = max(cosines, key=cosines.__getitem__)
    return orientation if cosines[orientation] > MIN_UPRIGHT_COSINE else 1
