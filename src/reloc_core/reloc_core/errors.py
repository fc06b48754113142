"""The one exception that reloc raises for bad input."""


class RelocError(Exception):
    """An error that the user can fix. The message names the file or value, and the fix."""
