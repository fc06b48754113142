"""Why a pose is not used. Each error has a stable `name` for /diagnostics."""

from reloc_core.errors import RelocError


class FusionError(RelocError):
    """A fault in a message or in the configuration."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(advice)
        self.name = name


class InsufficientEvidenceError(FusionError):
    """The input is valid, but does not yet justify an action."""
