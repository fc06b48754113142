"""Finding the calibration file of each photo or video to locate."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, Literal

from reloc_core import Camera, RelocError, load_camera
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.file_discovery import (
    find_calibration_file,
    find_nearby_entry,
    list_files_with_suffix,
    normalize_name,
)

AUTO_CAMERA: Final = "auto"  # ignore every calibration, and solve for the focal length

type CameraOption = Camera | Path | Literal["auto"] | None  # a Path is a calibration file, or a directory of them


class PhotoCalibrationError(RelocError):
    """One file's own calibration is missing or invalid. Other files are not affected."""


class CalibrationFinder:
    def __init__(self, option: CameraOption) -> None:
        self._option = option
        self._list_calibrations, self._find_defaults = cache(list_calibrations), cache(find_default_calibrations)
        self._load_shared_camera, self._log_once = cache(load_camera), cache(print_note)

    def find_camera(self, file: Path) -> Camera | None:
        """The option's camera. With no option, that of `file` in a nearby cameras/, or else a nearby camera.yaml."""
        if self._option == AUTO_CAMERA:
            return None
        if isinstance(self._option, Camera):
            return self._option
        if self._option:
            return (
                self._load_own_camera(file, self._option)
                if self._option.is_dir()
                else self._load_shared_camera(self._option)
            )
        directory, shared_path = self._find_defaults(file.parent)
        if directory and (self._find_own_path(file, directory) or not shared_path):
            self._log_once(f"using the calibrations in {directory}")
            return self._load_own_camera(file, directory)
        if not shared_path:
            return None
        camera = self._load_shared_camera(shared_path)
        self._log_once(f"using the calibration in {shared_path}")
        return camera

    def get_bag_calibration_path(self, file: Path) -> Path | None:
        """The file that the option names for a bag, in place of its CameraInfo."""
        if not isinstance(self._option, Path):
            return None
        return self._get_own_path(file, self._option) if self._option.is_dir() else self._option

    def _find_own_path(self, file: Path, directory: Path) -> Path | None:
        """`directory` may have the images' subdirectories."""
        stem = normalize_name(file.stem)
        return self._list_calibrations(directory / file.parent.name).get(stem) or self._list_calibrations(
            directory
        ).get(stem)

    def _get_own_path(self, file: Path, directory: Path) -> Path:
        if path := self._find_own_path(file, directory):
            return path
        raise PhotoCalibrationError(
            f"{file}: has no calibration {directory / file.stem}.yaml; add it, or give --camera FILE or --camera auto"
        )

    def _load_own_camera(self, file: Path, directory: Path) -> Camera:
        try:
            return load_camera(self._get_own_path(file, directory))
        except RelocError as error:
            raise PhotoCalibrationError(str(error)) from error


def list_calibrations(directory: Path) -> dict[str, Path]:
    """The YAML files of `directory`, by normalized stem."""
    return {normalize_name(path.stem): path for path in list_files_with_suffix(directory, ".yaml", ".yml")}


def find_default_calibrations(image_directory: Path) -> tuple[Path | None, Path | None]:
    """The nearby cameras/, if it has calibrations, and the nearby calibration of all images."""
    with suppress(PermissionError):
        if (directory := find_nearby_entry(image_directory, "cameras")) and list_calibrations(directory):
            return directory, find_calibration_file(image_directory)
    return None, find_calibration_file(image_directory)
