"""The images to locate, from files, directories, videos and bags, decoded one at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from reloc_core import Camera, RelocError, Result
from reloc_core.geometry.orientation import orient_pixels, resolve_orientation
from reloc_core.imaging.images import convert_to_bgr
from reloc_core.io.image_file import read_pixels
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.file_discovery import (
    VIDEO_SUFFIXES,
    describe_skipped_images,
    find_entry,
    format_name_list,
    list_files_with_suffix,
    list_image_files,
)
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.sfm.exif import read_tags
from reloc_mapping.capture.trajectory import parse_name_stamp
from reloc_mapping.capture.video_file import read_video_frames
from reloc_mapping.evaluation.query_calibrations import (
    AUTO_CAMERA,
    CalibrationFinder,
    CameraOption,
    PhotoCalibrationError,
)


@dataclass(frozen=True)
class QueryImage:
    name: str
    source: Path  # the video, the bag, or the photo's directory
    image: Array | None = None  # upright
    camera: Camera | None = None  # of `image`; None if no calibration was given or found
    stamp: float | None = None  # seconds
    exif_focal_length: float | None = None  # in pixels; read only if there is no `camera`
    error: str | None = None  # why there is no image
    reason: str | None = None  # `error` as a key of REASON_DESCRIPTIONS
    orientation: int = 1  # that has been applied to the stored pixels
    # The image as displayed, if the tag mirrors pixels that a calibration may describe.
    mirrored_alternative: QueryImage | None = None
    camera_from_image: Array = field(default_factory=lambda: np.eye(4))  # `image`'s optical frame in the calibration's
    photo_path: Path | None = None  # None for a frame of a video or a bag

    @property
    def size(self) -> tuple[int, int]:
        assert self.image is not None
        return self.image.shape[1], self.image.shape[0]

    def to_calibration_frame(self, result: Result) -> Result:
        """Convert the poses to the calibration's optical frame. The covariance is in the map's axes, and unchanged."""
        pose, best_guess = (
            None if pose is None else pose @ self.camera_from_image.T
            for pose in (result.map_from_camera, result.best_guess)
        )
        return replace(result, map_from_camera=pose, best_guess=best_guess)


def orient_query(query: QueryImage, orientation_tag: int) -> QueryImage:
    """Apply `orientation_tag` to a query of stored pixels. The localizer rejects a camera that fits no orientation."""
    assert query.image is not None
    displayed = replace(query, image=orient_pixels(query.image, orientation_tag), orientation=orientation_tag)
    if query.camera and orientation_tag != 1:
        with suppress(RelocError):
            orientation, camera, camera_from_image = resolve_orientation(query.camera, query.size, orientation_tag)
            return replace(
                query,
                image=displayed.image if orientation == orientation_tag else orient_pixels(query.image, orientation),
                camera=camera,
                orientation=orientation,
                # Only localization can determine whether such a tag mirrors the sensor's image or restores it.
                mirrored_alternative=displayed if orientation_tag in (2, 4) else None,
                camera_from_image=camera_from_image,
            )
    return displayed


def list_query_names(paths: Iterable[Path]) -> list[str]:
    """Return the names of the images, videos and bags that `read_queries` reads."""
    return [name for name, _ in _list_files(paths)[0]]


def read_queries(paths: Iterable[Path], camera: CameraOption = None, topic: str | None = None) -> Iterator[QueryImage]:
    """Yield each query. A corrupt image yields one with `error` set; a path with no input raises immediately.

    With no `camera`, a bag's CameraInfo is used, or else cameras/ or camera.yaml beside the images or their directory.
    A calibration file, unlike a Camera, also applies to a bag's rectified topic.
    """
    files, notes = _list_files(paths)
    for note in notes:
        print_note(note)
    return _read_files(files, camera, topic)


def find_query_directory(path: Path) -> Path:
    """The directory whose files are read when the directory `path` is given."""
    return entry if (entry := find_entry(path, "images")) and entry.is_dir() else path


def _list_files(paths: Iterable[Path]) -> tuple[list[tuple[str, Path]], list[str]]:
    """Return (name, path) pairs, and notes on the files that are skipped."""
    files, notes = list[tuple[str, Path]](), list[str]()
    for path in map(Path, paths):
        if not path.exists():
            raise RelocError(f"{path}: no such file or directory; check the path")
        if not path.is_dir() or (path / "metadata.yaml").is_file():
            files.append((path.name, path))
            continue
        directory = find_query_directory(path)
        (images, all_images), videos = list_image_files(directory), list_files_with_suffix(directory, *VIDEO_SUFFIXES)
        skip_notes = describe_skipped_images(all_images, images, "are not read")
        if not images and not videos and not is_bag(path):
            raise RelocError(f"{path}: holds no images, videos or bags; {next(iter(skip_notes), 'check the path')}")
        notes += [f"{directory}: {note}" for note in skip_notes]
        if images and videos:
            notes.append(
                f"{directory}: skipped {len(videos)} videos beside the images: {format_name_list(map(str, videos))}"
            )
        files += [(file.relative_to(directory).as_posix(), file) for file in images or videos] or [(path.name, path)]
    if len({name for name, _ in files}) < len(files):
        files = [(str(file), file) for _, file in files]
    return files, notes


def _read_files(files: list[tuple[str, Path]], camera: CameraOption, topic: str | None) -> Iterator[QueryImage]:
    finder = CalibrationFinder(camera)
    for name, file in files:
        try:
            if is_bag(file):
                options = CaptureOptions(finder.get_bag_calibration_path(file), image_topic=topic)
                yield from _read_bag(name, file, camera, options)
            elif file.suffix.lower() in VIDEO_SUFFIXES:
                yield from _read_video(name, file, finder.find_camera(file))
            else:
                yield _read_image_file(name, file, finder.find_camera(file))
        except PhotoCalibrationError as error:
            stamp = parse_name_stamp(file.name)
            yield QueryImage(name, file.parent, stamp=stamp, error=str(error), reason="bad_calibration")


def _read_image_file(name: str, file: Path, camera: Camera | None) -> QueryImage:
    query = QueryImage(name, file.parent, camera=camera, stamp=parse_name_stamp(file.name), photo_path=file)
    try:
        pixels, orientation_tag = read_pixels(file)
        query = replace(query, image=convert_to_bgr(pixels))
    except RelocError as error:
        return replace(query, error=str(error), reason="unreadable_image")
    with suppress(RelocError):  # An image with damaged tags is still usable.
        query = query if camera else replace(query, exif_focal_length=read_tags(file).focal)
    return orient_query(query, orientation_tag)


def _read_video(name: str, file: Path, camera: Camera | None) -> Iterator[QueryImage]:
    try:
        for stamp, pixels, orientation_tag in read_video_frames(file, square_pixels=camera is None):
            yield orient_query(QueryImage(f"{name}@{stamp:.6f}", file, pixels, camera, stamp), orientation_tag)
    except RelocError as error:
        yield QueryImage(name, file, camera=camera, error=str(error), reason="unreadable_image")


def _read_bag(name: str, file: Path, camera: CameraOption, options: CaptureOptions) -> Iterator[QueryImage]:
    from reloc_mapping.capture.bags.images import open_bag

    with open_bag(file) as bag:
        topic = bag.select_image_topic(options.image_topic)
        if camera == AUTO_CAMERA:
            bag_images = bag.read_images(topic, use_camera_info=False)
        else:
            bag_images = bag.read_images(
                topic, camera if isinstance(camera, Camera) else bag.load_calibration(topic, options)
            )
        for bag_image in bag_images:
            query = QueryImage(f"{name}@{bag_image.stamp:.6f}", file, camera=bag_image.camera, stamp=bag_image.stamp)
            try:
                query = replace(query, image=bag_image.decode_image())
            except RelocError as error:
                query = replace(query, error=f"{query.name}: {error}", reason="unreadable_image")
            yield query
