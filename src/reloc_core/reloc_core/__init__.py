"""Estimate a camera's pose from one image. This runtime package needs neither ROS nor torch."""

from typing import TYPE_CHECKING

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.io.calibration_file import load_camera
from reloc_core.localizer import Localizer
from reloc_core.map.container import Map
from reloc_core.motion import Motion
from reloc_core.result import Result
from reloc_core.rig.tracker import Rig, RigResult
from reloc_core.tracker import Tracker
from reloc_core.verification.prior import Prior

__all__ = [
    "Camera",
    "Localizer",
    "Map",
    "Motion",
    "Prior",
    "RelocError",
    "Result",
    "Rig",
    "RigResult",
    "Tracker",
    "estimate_pose_from_lines",
    "load_camera",
]

if TYPE_CHECKING:
    from reloc_core.lines.estimation import estimate_pose_from_lines
else:

    def __getattr__(name: str) -> object:
        """Import the line solver on first use, since locating does not need it."""
        if name != "estimate_pose_from_lines":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from reloc_core.lines.estimation import estimate_pose_from_lines

        return estimate_pose_from_lines
