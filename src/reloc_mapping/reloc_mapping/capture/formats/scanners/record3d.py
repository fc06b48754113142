"""Record3D's exports. A .r3d has `metadata` and rgbd/. An EXR + JPG sequence has metadata.json, rgb/ and depth/."""

import json
import math
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.io.input_file import read_file
from reloc_core.io.text_file import read_text
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import check_frame_count
from reloc_mapping.capture.formats.nerf import OPENGL_FROM_OPTICAL
from reloc_mapping.capture.formats.scanners.export import Directory, ExportFormat
from reloc_mapping.capture.formats.scanners.frames import (
    ScanFrame,
    build_scan_capture,
    drop_unreliable_depth,
    read_images,
)
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import MAX_TEXT_BYTES, parse_pose, wrap_parse_errors

MAX_DEPTH_PIXEL_COUNT = 640 * 480  # the LiDAR's depth has 256 × 192
MAX_DEPTH_BYTES = 2_000_000
MAX_LZFSE_BLOCK_COUNT = 40  # lzfse has no limit on its output, but a block expands to at most 27 MB
EXR_CHANNEL_PREFIX = b"channels\0chlist\0\x13\0\0\0"  # of a header that lists one channel with a one-letter name


def is_root(directory: Directory) -> bool:
    return _is_r3d(directory) or all((directory / name).exists() for name in ("metadata.json", "rgb", "depth/0.exr"))


def extract_capture(root: Path, output_directory: Path, options: CaptureOptions) -> Capture:
    is_r3d = _is_r3d(root)
    path, image_directory = (root / "metadata", root / "rgbd") if is_r3d else (root / "metadata.json", root / "rgb")
    with wrap_parse_errors(path, "JSON with w, h, K, fps and poses as qx qy qz qw x y z"):
        metadata = json.loads(read_text(path, MAX_TEXT_BYTES, "Record3D's metadata"))
        check_frame_count(path, frame_count := len(metadata["poses"]))
        poses = [parse_pose((x, y, z), quaternion) @ OPENGL_FROM_OPTICAL for *quaternion, x, y, z in metadata["poses"]]
        if poses and not np.ptp(poses, axis=0).any():
            raise RelocError("all poses are equal, as with the Face ID camera; record with the LiDAR camera")
        width, height = int(metadata["w"]), int(metadata["h"])
        # K is the first frame's, column by column.
        intrinsics = metadata.get("perFrameIntrinsicCoeffs") or [[metadata["K"][i] for i in (0, 4, 6, 7)]] * frame_count
        cameras = [Camera(width, height, fx, fy, cx, cy) for fx, fy, cx, cy in np.array(intrinsics, float).tolist()]
        stamps = metadata.get("frameTimestamps") or [index / metadata["fps"] for index in range(frame_count)]
        if not len(cameras) == len(stamps) == frame_count or not np.isfinite(stamps).all():
            raise ValueError(f"{frame_count} poses need as many intrinsics and finite stamps")

    def read_depth(index: int) -> Array:
        depth = (
            _read_lzfse_depth(image_directory / f"{index}.depth", width / height)
            if is_r3d
            else _read_exr_depth(root / "depth" / f"{index}.exr")
        )
        return depth * (options.depth_unit or 1.0)

    frames = [
        ScanFrame(f"{index}.jpg", float(stamps[index]), poses[index], cameras[index], partial(read_depth, index))
        for index in range(frame_count)
    ]
    return build_scan_capture(path, frames, read_images(image_directory, frames), output_directory, options)


def _is_r3d(directory: Directory) -> bool:
    return (directory / "metadata").exists() and (directory / "rgbd").exists()


def _read_lzfse_depth(path: Path, aspect_ratio: float) -> Array:
    """Rows of float32 with the image's aspect ratio. Older exports do not state their size."""
    with wrap_parse_errors(path, "float32 depth with the image's aspect ratio, and a uint8 confidence for each pixel"):
        values = np.frombuffer(_decompress_file(path), "<f4")
        depth = values.reshape(-1, round(math.sqrt(len(values) * aspect_ratio)))
        if not (confidence_path := path.with_suffix(".conf")).exists():
            return depth
        return drop_unreliable_depth(depth, np.frombuffer(_decompress_file(confidence_path), "u1").reshape(depth.shape))


def _decompress_file(path: Path) -> bytes:
    import lzfse  # imported lazily: only .r3d files need it

    data = read_file(path, MAX_DEPTH_BYTES, "a depth image")
    if data.count(b"bvx") <= MAX_LZFSE_BLOCK_COUNT:
        with suppress(lzfse.error):
            if 0 < len(content := lzfse.decompress(data)) <= MAX_DEPTH_BYTES:
                return content
    raise RelocError(f"{path}: not LZFSE data of at most {MAX_DEPTH_BYTES / 1e6:g} MB; export the capture again")


def _read_exr_depth(path: Path) -> Array:
    """The depth is the only channel, R. FFmpeg decodes a single channel only if it is named Y."""
    import av  # imported lazily: only videos and EXR files need it

    data = read_file(path, MAX_DEPTH_BYTES, "a depth image")
    decoder = av.CodecContext.create("exr", "r")
    decoder.options = {"max_pixels": str(MAX_DEPTH_PIXEL_COUNT)}
    try:
        (frame,) = decoder.decode(av.Packet(data.replace(EXR_CHANNEL_PREFIX + b"R", EXR_CHANNEL_PREFIX + b"Y", 1)))
        dtype = {"grayf16le": "<f2", "grayf32le": "<f4"}[frame.format.name]
    except (av.FFmpegError, ValueError, KeyError) as error:
        raise RelocError(f"{path}: not an EXR image with one channel of floats; export the capture again") from error
    return np.frombuffer(frame.planes[0], dtype).reshape(frame.height, -1)[:, : frame.width].astype(np.float32)


FORMAT = ExportFormat(is_root, extract_capture, "EXR_RGBD")
find_source, read_source = FORMAT.find_source, FORMAT.read_source
