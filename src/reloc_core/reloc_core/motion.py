"""A constant-velocity motion model that predicts a camera's next pose."""

from reloc_core.poses import Array, invert_pose
from reloc_core.runtime.arguments import parse_optional_pose


class Motion:
    """To track, pass `expected` to `Localizer.locate` as `near`, then `add` the resulting pose."""

    def __init__(self) -> None:
        self.expected: Array | None = None
        self._last_pose: Array | None = None

    def add(self, pose: Array | None) -> None:
        """Predict that the last relative motion repeats. None, for a rejected or missing frame, resets the model."""
        pose = parse_optional_pose(pose, "pose")
        self.expected = pose if pose is None or self._last_pose is None else pose @ invert_pose(self._last_pose) @ pose
        self._last_pose = pose
