"""Reading a capture in any supported format.

A format is a module with `find_source(path, options)`, which returns the file or directory that it would read, or None,
and `read_source(path, cache_directory, options)`. The first match in FORMAT_DESCRIPTIONS reads the capture.
"""

import argparse
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Literal

from reloc_core.errors import RelocError
from reloc_core.image_mask import ImageMask
from reloc_mapping.capture import Capture
from reloc_mapping.capture.companions import attach_common_mask
from reloc_mapping.capture.file_discovery import (
    UNSUPPORTED_IMAGE_SUFFIXES,
    find_images,
    list_entries,
    list_files_with_suffix,
)
from reloc_mapping.capture.options import CaptureOptions

FORMAT_DESCRIPTIONS = {
    "nerf": "transforms.json",
    "colmap": "a COLMAP model",
    "metashape": "Metashape XML",
    "cambridge": "Cambridge Landmarks",
    "nvm": "NVM",
    "seven_scenes": "7-Scenes",
    "tum": "TUM RGB-D",
    "scanners.polycam": "Polycam",
    "scanners.record3d": "Record3D",
    "scanners.stray": "Stray Scanner",
    "posed_images": "images with a TUM or EuRoC trajectory",
    "bag": "a ROS bag",
    "video": "a video",
    "photos": "a directory of photos",
}


def read_capture(path: Path, cache_directory: Path, options: CaptureOptions | None = None) -> Capture:
    """`cache_directory` holds extracted bag and video frames and SfM results, valid while the input is unchanged."""
    options = options or CaptureOptions()
    if not path.exists():
        raise RelocError(f"{path}: no such file or directory; check the path")
    search_path, mask = path, ImageMask(options.mask) if options.mask else None
    while len(children := list_entries(search_path)) == 1 and children[0].is_dir() and not children[0].is_symlink():
        search_path = children[0]  # an extracted archive has one top-level directory
    for format_name in ["posed_images", "video"] if options.trajectory else FORMAT_DESCRIPTIONS:
        reader = import_module(f"{__name__}.{format_name}")
        if source_path := reader.find_source(search_path, options):
            capture = reader.read_source(source_path, cache_directory, options)
            # Only a query's camera is tested against its alternative.
            frames = [replace(frame, camera=replace(frame.camera, alternative=None)) for frame in capture.frames]
            frames = attach_common_mask(frames, mask) if mask else frames
            return replace(capture, path=path, frames=frames, metric=capture.metric or options.metric)
    if unsupported_images := find_images(search_path, UNSUPPORTED_IMAGE_SUFFIXES):
        raise RelocError(
            f"{unsupported_images[0]}: this image format is not supported; convert the images to JPEG or PNG"
        )
    if calibration_files := list_files_with_suffix(search_path, ".yaml", ".yml"):
        raise RelocError(
            f"{calibration_files[0]}: a calibration has no images or poses; give it as --camera with a capture"
        )
    raise RelocError(f"{path}: contains no capture; give one of: {', '.join(FORMAT_DESCRIPTIONS.values())}")


def add_capture_arguments(parser: argparse.ArgumentParser, nargs: Literal["+"] | None = None) -> None:
    description = ", ".join(FORMAT_DESCRIPTIONS.values())
    parser.add_argument("capture", type=Path, nargs=nargs, metavar="CAPTURE", help=description)
    add_argument = parser.add_argument_group("reading the capture").add_argument
    add_argument("--camera", type=Path, metavar="FILE", help="ROS or Kalibr calibration, instead of the capture's own")
    add_argument("--images", type=Path, metavar="DIRECTORY", help="the image directory, if not beside the poses")
    add_argument("--mask", type=Path, metavar="FILE", help="an image that is white where every frame may be used")
    add_argument(
        "--trajectory", type=Path, metavar="FILE", help="TUM or EuRoC poses of a directory of images or a video"
    )
    add_argument(
        "--depth-unit", type=float, metavar="METRES", help="the unit of the depth images (default: the format's)"
    )
    add_argument("--metric", action="store_true", help="the poses are in metres, though the capture does not say so")
    add_argument("--image-topic", metavar="TOPIC", help="in a bag with several cameras")
    add_argument("--depth-topic", metavar="TOPIC", help="in a bag with several depth topics; 'none' ignores depth")
    add_argument(
        "--pose-topic", metavar="TOPIC", help="odometry or poses to use instead of a bag's TF; 'none' runs SfM"
    )
    add_argument("--map-frame", metavar="FRAME", help="the TF frame to map in (default: the root of the camera's tree)")


def read_capture_from_args(args: argparse.Namespace, cache_directory: Path, path: Path | None = None) -> Capture:
    """Read `args.capture`, or `path`, with the options of `add_capture_arguments`. `--seed` also seeds SfM."""
    option_values = {
        field.name: getattr(args, field.name) for field in fields(CaptureOptions) if hasattr(args, field.name)
    }
    return read_capture(path or args.capture, cache_directory, CaptureOptions(**option_values))
