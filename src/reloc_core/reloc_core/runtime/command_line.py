"""Shared by reloc's executables: argument checks, signals, and one line with an exit status for each failure."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from reloc_core.errors import RelocError
from reloc_core.io.files import describe_os_error
from reloc_core.runtime.terminal import escape_text, print_note
from reloc_core.runtime.threads import configure_thread_pools

MAX_SEED = 2**31 - 1  # COLMAP takes a 32-bit integer
MAX_RENDER_SEED = 2**64 - 1  # where only NumPy is seeded
# torch, OpenCV, ONNX Runtime and the dynamic loader each report a failed allocation with an exception of their own.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"(can't|cannot|failed to) allocate|(insufficient|out of) memory|bad_alloc|failed to map segment", re.IGNORECASE
)


class ReportedError(RelocError):
    """A failure whose error lines have been printed already."""


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_text(message))


def check_range(option: str, value: float | None, minimum: float, maximum: float) -> None:
    """Raise RelocError unless `value` is None or lies from `minimum` to `maximum`. NaN does not."""
    if value is not None and not minimum <= value <= maximum:
        raise RelocError(f"{option} {value!s:.30} is out of range; give {option} from {minimum:,} to {maximum:,}")


def list_input_paths(args: argparse.Namespace, *output_names: str) -> list[Path]:
    """Every path among the arguments, except those named in `output_names`."""
    values = [value for name, value in vars(args).items() if name not in output_names]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, Path)]


def run_command(program: str, command: Callable[[], None]) -> int:
    """Run `command`, and return its exit status. SIGTERM and SIGHUP act like Ctrl-C, so that clean-up runs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    configure_thread_pools()
    try:
        command()
        return 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except ReportedError:
        return 1
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    except Exception as error:
        if (description := describe_error(error)) is None:
            raise
        message, status = description, 1
    with suppress(OSError):  # After SIGHUP the terminal is closed.
        print_note(f"{program}: {message}")
    return status


def describe_error(error: Exception) -> str | None:
    """The message for a failure that the user can fix, or None for a bug."""
    if isinstance(error, RelocError) and not isinstance(error.__cause__, MemoryError):
        return str(error)
    if isinstance(error, MemoryError | RelocError) or OUT_OF_MEMORY_PATTERN.search(str(error)):
        return "out of memory; use a smaller input, or allow the command more memory"
    if isinstance(error, ModuleNotFoundError):
        return f'this needs {error.name}; install the mapping tools with pip install ".[mapping]" in a clone of reloc'
    if isinstance(error, OSError):
        return f"{error.filename}: {describe_os_error(error)}" if error.filename else describe_os_error(error)
    return None
