"""Printing text that may contain file names."""

import re
import sys
from typing import TextIO

# Control characters, line separators, bidirectional overrides, and the surrogates that stand for undecodable bytes.
UNSAFE_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: str) -> str:
    """Replace each unsafe character by its Python escape sequence. Escaping the result again changes nothing."""
    return UNSAFE_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1].replace(r"\udc", r"\x"), text)


def print_note(text: str) -> None:
    """Print a status line on standard error."""
    print_line(text, sys.stderr)


def print_line(text: str, stream: TextIO | None = None) -> None:
    """Print `text` as one line on `stream`, or on standard output, in whichever encoding that has."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(escape_text(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
