"""Reading the text files of captures, with errors that name the file and the line."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.io.text_file import read_lines
from reloc_core.poses import Array, make_pose, make_pose_from_quaternion

NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
FIELD_PATTERN = re.compile(r'[^\s,;"]+')
MAX_TEXT_BYTES = 200_000_000
MAX_MODEL_BYTES = 1_000_000_000  # of a reconstruction as text, which lists its points too
MAX_COORDINATE = 1e12
SIGNATURE_BYTES = 1_000_000


@contextmanager
def wrap_parse_errors(location: Path | str, expected: str) -> Iterator[None]:
    """Convert a parse failure into a RelocError that names `location` and the `expected` content."""
    try:
        yield
    except RelocError as error:
        raise RelocError(str(error) if str(error).startswith(str(location)) else f"{location}: {error}") from error
    except OSError as error:
        raise RelocError(f"{location}: cannot be read ({error.strerror}); check the path") from error
    except RecursionError as error:
        raise RelocError(f"{location}: is nested too deeply; expected {expected}") from error
    except KeyError as error:
        raise RelocError(f"{location}: has no {error.args[0]}; expected {expected}") from error
    except (ValueError, TypeError, AttributeError, SyntaxError, ArithmeticError, LookupError) as error:
        raise RelocError(f"{location}: expected {expected} ({str(error)[:120]})") from error


def read_data_lines(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[tuple[str, str]]:
    """Yield the location, for error messages, and the text of each line that is neither blank nor a comment."""
    for line_number, line in read_lines(path, max_bytes, "a capture's text file"):
        if FIELD_PATTERN.search(line) and not line.lstrip(' \t"').startswith("#"):
            yield f"{path}, line {line_number}", line.strip()


def has_text_near_start(path: Path, text: str) -> bool:
    """Identifies a file's format without reading all of a large file."""
    if not path.is_file():
        return False
    with wrap_parse_errors(path, "text"), path.open("rb") as stream:
        return text.encode() in stream.read(SIGNATURE_BYTES).replace(b"\0", b"")


def parse_pose(position: Sequence[float], quaternion_xyzw: Sequence[float]) -> Array:
    if not math.hypot(*position) < MAX_COORDINATE or not abs(math.hypot(*quaternion_xyzw) - 1) < 0.02:
        raise RelocError("the pose is not finite, or its quaternion's length is not 1; check the columns")
    return make_pose_from_quaternion(position, quaternion_xyzw)


def parse_pose_matrix(values: object) -> Array:
    """A 3×4 or 4×4 pose with its rotation orthonormalized. A uniform scale in the rotation is dropped."""
    matrix = np.array(values, float).reshape(-1, 4)
    if (
        not (np.abs(matrix) < MAX_COORDINATE).all()
        or len(matrix) not in (3, 4)
        or not np.allclose(matrix[3:], (0, 0, 0, 1), atol=1e-4)
    ):
        raise RelocError("the pose is not a finite 4×4 matrix that ends in 0 0 0 1; write it row by row")
    u, singular_values, vt = np.linalg.svd(matrix[:3, :3])
    if np.linalg.det(matrix[:3, :3]) <= 0 or singular_values[2] < 0.98 * singular_values[0]:
        raise RelocError("the pose is mirrored or sheared; export it in a right-handed frame")
    return make_pose(u @ vt, matrix[:3, 3])
