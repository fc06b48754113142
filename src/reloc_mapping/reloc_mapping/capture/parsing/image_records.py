"""Converting parsed image records to a capture: finds the images and depth, and adapts the cameras to them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from os.path import commonpath
from pathlib import Path, PureWindowsPath

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import resolve_orientation
from reloc_core.io.calibration_file import load_camera
from reloc_core.io.image_file import ImageHeader, read_header
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.companions import attach_companions, has_metric_depth
from reloc_mapping.capture.file_discovery import (
    ImageFinder,
    check_frame_count,
    describe_skipped_images,
    find_entry,
    format_name_list,
    list_image_files,
    make_natural_sort_key,
)
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import wrap_parse_errors


@dataclass(frozen=True)
class ImageRecord:
    """One image of a pose file. `name`, `depth` and `mask` are file names as written there."""

    name: str
    camera: Camera | Callable[[int, int], Camera]  # or a factory that takes the image's width and height
    map_from_camera: Array
    depth: str | None = None
    stamp: float | None = None
    mask: str | None = None


def sort_records(records: list[ImageRecord]) -> list[ImageRecord]:
    return sorted(records, key=lambda record: make_natural_sort_key(record.name.replace("\\", "/")))


def build_capture(
    source: Path, root: Path, records: list[ImageRecord], options: CaptureOptions,
    metric: bool = False, depth_unit: float = 0.001, notes: tuple[str, ...] = (),
) -> Capture:  # fmt: skip
    """The capture that `source` lists, with its files under `root`. A sensor's depth makes it metric."""
    check_frame_count(source, len(records))
    if not records:
        raise RelocError(f"{source}: lists no image with a pose; export the aligned cameras")
    finder = ImageFinder(options.images, find_entry(root, "images"), root)
    camera = load_camera(options.camera) if options.camera else None
    frames, missing_names, errors, found_paths = [], [], [], []
    for record in records:
        if (image_path := finder.find_file(record.name)) is None:
            missing_names.append(record.name)
            continue
        found_paths.append(image_path)
        try:
            header = read_header(image_path)
        except RelocError as error:
            errors.append(str(error))
            continue
        with wrap_parse_errors(image_path, "a camera"):
            frame = _make_frame(replace(record, camera=camera) if camera else record, image_path, header)
        depth_path, mask_path = (finder.find_file(name) if name else None for name in (record.depth, record.mask))
        if record.mask and not mask_path:
            raise RelocError(f"{source}: the mask {record.mask} is missing; put it under {root}")
        frames.append(
            replace(frame, depth_path=depth_path, depth_unit=options.depth_unit or depth_unit, mask_path=mask_path)
        )
    if not frames:
        raise RelocError(errors[0] if errors else (
            f"{source}: {len(missing_names)} of the {len(records)} images that it lists are missing "
            f"({format_name_list(missing_names)}); put them in {root / 'images'}, or name their directory with --images"
        ))  # fmt: skip
    if duplicate_paths := [
        str(path) for path, count in Counter(frame.image_path for frame in frames).items() if count > 1
    ]:
        raise RelocError(
            f"{source}: gives several poses for {format_name_list(duplicate_paths)}; keep one for each image"
        )
    if any(record.depth for record in records) and not any(frame.depth_path for frame in frames):
        raise RelocError(f"{source}: the depth images that it lists are missing; put them under {root}")
    if missing_names:
        notes += (
            f"skipped {len(missing_names)} of {len(records)} listed images that are missing: "
            f"{format_name_list(missing_names)}",
        )
    notes += describe_unreadable_images(errors)
    companion_paths = [path for frame in frames for path in (frame.depth_path, frame.mask_path) if path]
    image_directory = Path(commonpath(path.absolute().parent for path in found_paths))
    _, all_images = list_image_files(image_directory)
    notes += describe_skipped_images(all_images, found_paths + companion_paths, "have no pose")
    frames, companion_notes = attach_companions(frames, root)
    return Capture(source, frames, metric or has_metric_depth(frames), notes=notes + companion_notes)


def describe_unreadable_images(errors: list[str]) -> tuple[str, ...]:
    return (f"skipped {len(errors)} unreadable images: {format_name_list(errors)}",) if errors else ()


def raise_missing_calibration(width: int, height: int) -> Camera:
    """The camera factory of a record that has no calibration."""
    raise RelocError(f"there is no calibration for this {width}×{height} image; give one with --camera")


def _make_frame(record: ImageRecord, image_path: Path, header: ImageHeader) -> Frame:
    camera = record.camera if isinstance(record.camera, Camera) else record.camera(*header.size)
    orientation, camera, camera_from_image = resolve_orientation(camera, header.size, header.orientation)
    windows_path = PureWindowsPath(record.name)
    name = "/".join(image_path.parts[-2:]) if windows_path.anchor else windows_path.as_posix()
    pose = record.map_from_camera @ camera_from_image
    return Frame(name, camera, pose, image_path, stamp=record.stamp, orientation=orientation)
