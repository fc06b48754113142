"""Runs searches on a thread of their own, so that a deactivation, a pause or a map swap need not wait for one."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from time import monotonic

THREAD_NAME = "terrain_search"


class SearchThread:
    """The worker thread calls `run_search`, and the executor calls the rest."""

    def __init__(self, camera_count: int) -> None:
        self._executor = ThreadPoolExecutor(1, THREAD_NAME)
        self._cancellation: Future = Future()
        self._start_time: float | None = None  # of the current search
        self._durations: deque[float] = deque(maxlen=camera_count)

    @property
    def elapsed_seconds(self) -> float:
        """Of the current search, and 0 if there is none."""
        return 0.0 if (start_time := self._start_time) is None else monotonic() - start_time

    @property
    def delay_seconds(self) -> float:
        """By which the current search, and the last one of each camera, have delayed a camera's next status."""
        return self.elapsed_seconds + sum(self._durations)

    def run_search[T](self, search: Callable[[], T]) -> T:
        """Raises CancelledError during `cancel_searches`. `search` then runs to its end, so it must change no state."""
        if (cancellation := self._cancellation).done():
            raise CancelledError
        self._start_time = monotonic()
        wait([future := self._executor.submit(search), cancellation], return_when=FIRST_COMPLETED)
        self._durations.append(self.elapsed_seconds)
        self._start_time = None
        if cancellation.done():
            future.cancel()
            raise CancelledError
        return future.result()

    @contextmanager
    def cancel_searches(self) -> Iterator[None]:
        """Cancel the current search, and each that starts before the block ends."""
        self._cancellation.set_result(None)
        try:
            yield
        finally:
            self._cancellation = Future()
            self._durations.clear()

    def close(self) -> None:
        self._executor.shutdown(wait=False)


def has_search_thread() -> bool:
    return any(thread.name.startswith(THREAD_NAME) for thread in threading.enumerate())
