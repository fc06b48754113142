"""The depth images and masks that accompany a capture's images, and whether the depth is metric."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.image_mask import ImageMask
from reloc_mapping.capture.file_discovery import (
    DEPTH_DIRECTORY_NAMES,
    MASK_DIRECTORY_NAMES,
    ImageFinder,
    find_entry,
    find_images,
    format_name_list,
)
from reloc_mapping.capture.frame import Frame
from reloc_sim.io.dataset import UNSCALED_MARKER_NAME

MIN_DEPTH_COVERAGE = 0.1  # of the pixels: sensors have more, and the projected points of an SfM model fewer
SAMPLE_FRAME_COUNT = 10


def attach_companions(frames: list[Frame], root: Path) -> tuple[list[Frame], tuple[str, ...]]:
    """The frames with the files of depth/ and masks/, unless they list their own; and notes on what is missing."""
    notes: tuple[str, ...] = ()
    if not any(frame.depth_path for frame in frames) and (
        companion_paths := _find_files(frames, root, DEPTH_DIRECTORY_NAMES, "depth")
    ):
        frames = [replace(frame, depth_path=path) for frame, path in zip(frames, companion_paths)]
    if not any(frame.mask_path for frame in frames) and (
        companion_paths := _find_files(frames, root, MASK_DIRECTORY_NAMES, "mask")
    ):
        frames = [replace(frame, mask_path=path) for frame, path in zip(frames, companion_paths)]
    if 0 < (coverage := _measure_depth_coverage(frames)) < MIN_DEPTH_COVERAGE:
        frames = [replace(frame, depth_path=None) for frame in frames]
        notes += (f"ignored the depth images: they cover {coverage:.1%} of the pixels, so they are not from a sensor",)
    for kind, paths in (
        ("depth", [frame.depth_path for frame in frames]),
        ("mask", [frame.mask_path for frame in frames]),
    ):
        if 0 < len(names := [frame.name for frame, path in zip(frames, paths) if not path]) < len(frames):
            notes += (f"{len(names)} of {len(frames)} images have no {kind}: {format_name_list(names)}",)
    return frames, notes


def attach_common_mask(frames: list[Frame], mask: ImageMask) -> list[Frame]:
    for frame in frames:
        if frame.mask_path:
            raise RelocError(
                f"{frame.mask_path}: the capture has its own masks; merge {mask.path} into them, and omit --mask"
            )
        mask.get_grid(frame.camera.size, frame.orientation)  # raises for another aspect ratio
    return [replace(frame, mask_path=mask.path) for frame in frames]


def has_metric_depth(frames: list[Frame]) -> bool:
    """Dense depth is a sensor's, unless `reloc render` has marked it as of unknown scale."""
    directories = {frame.depth_path.parent for frame in frames if frame.depth_path}
    return bool(directories) and not any((directory / UNSCALED_MARKER_NAME).exists() for directory in directories)


def _measure_depth_coverage(frames: list[Frame]) -> float:
    frames = [replace(frame, mask_path=None) for frame in frames if frame.depth_path]
    sample = frames[:: len(frames) // SAMPLE_FRAME_COUNT + 1]
    return max((float(np.mean(frame.read_depth() > 0)) for frame in sample), default=0.0)


def _find_files(frames: list[Frame], root: Path, directory_names: tuple[str, ...], kind: str) -> list[Path | None]:
    """Each file is named as its image, with its own suffix replacing the image's or, as COLMAP's masks, after it."""
    directory = find_entry(root, *directory_names)
    if directory is None or not frames or not (files := find_images(directory)):
        return []
    finder = ImageFinder(directory)

    def find_file(frame: Frame) -> Path | None:
        names = [f"{frame.name}.png", Path(frame.name).with_suffix("").as_posix()]
        return next(
            filter(None, map(finder.find_file, [*names, *(name.removeprefix("images/") for name in names)])), None
        )

    companion_paths = [find_file(frame) for frame in frames]
    unused_files = sorted(set(files) - set(companion_paths))
    if not any(companion_paths) or min(len(unused_files), companion_paths.count(None)) > max(
        len(frames) // 5, min(3, len(frames) // 3)
    ):
        raise RelocError(
            f"{directory}: {len(unused_files)} {kind} images "
            f"({format_name_list(path.name for path in unused_files)}) belong to no posed "
            f"image, and {companion_paths.count(None)} images have no {kind}; "
            f"give each {kind} image the name of its image"
        )
    return companion_paths
