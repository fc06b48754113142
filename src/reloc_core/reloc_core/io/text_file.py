"""Reading a user's text file, whatever its encoding."""

import re
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from reloc_core.errors import RelocError
from reloc_core.io.input_file import read_file

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by priority: the library may rank cp1252 above valid UTF-8
LINE_PATTERN = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")


def read_text(path: Path, max_bytes: int, kind: str) -> str:
    """The text of a file of at most `max_bytes`. `kind` names it in errors, as in "a table"."""
    data = read_file(path, max_bytes, kind)
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    if not matches:
        raise RelocError(f"{path}: not text; give {kind}, saved as UTF-8")
    return str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))


def read_lines(path: Path, max_bytes: int, kind: str) -> Iterator[tuple[int, str]]:
    """The 1-based line number and the text of each nonempty line."""
    matches = LINE_PATTERN.finditer(read_text(path, max_bytes, kind))
    return ((line_number, match[1]) for line_number, match in enumerate(matches, 1) if match[1])
