"""Command options that supply what a capture's files do not specify."""

from dataclasses import dataclass
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.io.calibration_file import load_camera
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.file_discovery import find_calibration_file


@dataclass(frozen=True)
class CaptureOptions:
    camera: Path | None = None
    images: Path | None = None
    mask: Path | None = None
    trajectory: Path | None = None
    depth_unit: float | None = None
    metric: bool = False
    image_topic: str | None = None
    depth_topic: str | None = None
    pose_topic: str | None = None
    map_frame: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.depth_unit is not None and not 1e-9 <= self.depth_unit <= 1e3:
            raise RelocError(f"--depth-unit {self.depth_unit} is out of range (1e-9 to 1000); give 0.001 for mm")
        if self.images and not self.images.is_dir():
            raise RelocError(f"{self.images}: no such directory; check --images")

    def load_calibration(self, directory: Path, rectified: bool = False) -> Camera | None:
        """Load the file `self.camera`, or else the calibration file in `directory` or its parent."""
        path = self.camera or find_calibration_file(directory)
        camera = load_camera(path, rectified) if path else None
        if path and not self.camera:
            print_note(f"using the calibration in {path}")
        return camera
