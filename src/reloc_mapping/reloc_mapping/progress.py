"""Showing a long job's progress on standard error."""

import sys
import threading
from collections.abc import Iterable

from tqdm import tqdm

# tqdm's default lock starts a helper process, which prints a warning when SIGHUP terminates it.
tqdm.set_lock(threading.RLock())


def track_progress[T](items: Iterable[T], description: str, total: int, initial_count: int = 0) -> Iterable[T]:
    """Iterate over `items` with a progress bar: continuous on a terminal, and at most every 20 s in a log."""
    bar_format = "{desc}: {n}/{total} {bar} {elapsed}, {remaining} left"
    return tqdm(
        items,
        description,
        total,
        initial=initial_count,
        bar_format=bar_format,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
    )
