"""COLMAP models, text and binary. Every image has its own pose there, in a rig too."""

from pathlib import Path, PureWindowsPath

from reloc_core.errors import RelocError
from reloc_core.io.input_file import check_file_size
from reloc_core.poses import invert_pose
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import find_entry, list_entries, list_files_with_suffix, make_natural_sort_key
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.colmap_cameras import convert_colmap_camera
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture, sort_records
from reloc_mapping.capture.parsing.text_parsing import (
    MAX_MODEL_BYTES,
    NUMBER_PATTERN,
    parse_pose,
    parse_pose_matrix,
    read_data_lines,
    wrap_parse_errors,
)

MAX_BINARY_BYTES = 4_000_000_000


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    """The cameras file in `path`, or below it as in sparse/0. Of several models, that of the largest."""
    if path.is_file():
        return (
            _find_cameras_file(path.parent)
            if path.stem.lower() in ("cameras", "images") and path.suffix != ".xml"
            else None
        )
    directories = [path]
    for _ in range(4):
        if cameras_files := [
            cameras_file for directory in directories if (cameras_file := _find_cameras_file(directory))
        ]:
            return max(
                cameras_files,
                key=lambda cameras_file: (_find_sibling_file(cameras_file, "images") or cameras_file).stat().st_size,
            )
        prefixes = ("sparse", "colmap", "reconstruction", "model")
        directories = [
            subdirectory
            for directory in directories
            for subdirectory in list_entries(directory)
            if subdirectory.name.lower().startswith(prefixes) or subdirectory.name.isdigit()
        ]
    return None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    """`path` is the model's cameras file."""
    images_file = _find_sibling_file(path, "images")
    if images_file is None:
        raise RelocError(f"{path.parent}: has cameras but no images{path.suffix} with their poses; export it again")
    records, is_rig = (
        _read_binary_model(path.parent) if path.suffix.lower() == ".bin" else _read_text_model(path, images_file)
    )
    records = sort_records(records)
    if is_rig:  # simultaneous images have the same name, in one directory per camera
        records.sort(key=lambda record: make_natural_sort_key(PureWindowsPath(record.name).name))
    ancestors = [path.parent, *path.absolute().parents[1:4]]
    first_component = next((part for record in records for part in PureWindowsPath(record.name).parts), "")
    root = next(
        (directory for directory in ancestors if find_entry(directory, "images", first_component.lower())), path.parent
    )
    return build_capture(images_file, root, records, options)


def _find_cameras_file(directory: Path) -> Path | None:
    return find_entry(directory, "cameras.bin", "cameras.txt")


def _find_sibling_file(cameras_file: Path, stem: str) -> Path | None:
    return find_entry(cameras_file.parent, stem + cameras_file.suffix.lower())


def _read_text_model(cameras_file: Path, images_file: Path) -> tuple[list[ImageRecord], bool]:
    # COLMAP's parser fails on a byte-order mark, on blank lines and on spaces in names.
    cameras, records = {}, []
    for location, line in read_data_lines(cameras_file):
        with wrap_parse_errors(location, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS"):
            camera_id, model, width, height, *parameters = line.split()
            cameras[camera_id] = convert_colmap_camera(
                model.upper(), int(width), int(height), list(map(float, parameters))
            )
    for location, line in read_data_lines(images_file, MAX_MODEL_BYTES):
        fields = line.split()
        if len(fields) % 3 == 0 and NUMBER_PATTERN.fullmatch(fields[-1]) and fields[2].lstrip("-").isdigit():
            continue  # an image's points
        with wrap_parse_errors(location, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"):
            _, *pose_fields, camera_id, name = line.split(maxsplit=9)
            w, x, y, z, *translation = map(float, pose_fields)
            if len(translation) != 3:
                raise ValueError("the line is truncated")
            if camera_id not in cameras:
                raise RelocError(f"camera {camera_id} is not in {cameras_file.name}; export both files together")
            records.append(ImageRecord(name, cameras[camera_id], invert_pose(parse_pose(translation, (x, y, z, w)))))
    rigs_file = _find_sibling_file(cameras_file, "rigs")
    return records, rigs_file is not None and any(line.split()[1:2] != ["1"] for _, line in read_data_lines(rigs_file))


def _read_binary_model(directory: Path) -> tuple[list[ImageRecord], bool]:
    import pycolmap

    for path in list_files_with_suffix(directory, ".bin"):
        check_file_size(path, path.stat().st_size, MAX_BINARY_BYTES, "a file of a COLMAP model")
    with wrap_parse_errors(directory, "a complete COLMAP model: cameras.bin, images.bin and points3D.bin"):
        try:
            model = pycolmap.Reconstruction(directory)
        except (RuntimeError, MemoryError) as error:
            raise ValueError(error) from error
        cameras = {
            camera_id: convert_colmap_camera(camera.model.name, camera.width, camera.height, camera.params)
            for camera_id, camera in model.cameras.items()
        }
        posed_images = (image for image in model.images.values() if image.has_pose)
        records = [
            ImageRecord(
                image.name, cameras[image.camera_id], invert_pose(parse_pose_matrix(image.cam_from_world().matrix()))
            )
            for image in posed_images
        ]
        return records, any(rig.num_sensors() > 1 for rig in model.rigs.values())
