"""Using several cores: threads for loops over native code, and a worker process for stages beside training."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass

from reloc_core.errors import RelocError
from reloc_core.runtime.threads import configure_thread_pools, count_available_cores
from reloc_mapping.cache import Cache

MAX_THREAD_COUNT = 8  # each holds up to about 100 MB
TERMINATION_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_thread_count: int = MAX_THREAD_COUNT
) -> Iterator[R]:
    """Yield the results in order. Only a few are computed ahead of the consumer, which bounds the memory."""
    thread_count = min(count_available_cores(), max_thread_count)
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(function, items, buffersize=2 * thread_count)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class WorkerKilledError(RelocError):
    """Running the stage again may succeed."""


@dataclass(frozen=True)
class Worker:
    """Runs stages through the cache in another process, in order. Rendering holds the GIL, so a thread cannot."""

    executor: ProcessPoolExecutor
    cache: Cache

    def submit[*Arguments, T](self, stage: Callable[[*Arguments], T], *arguments: *Arguments) -> Future[T]:
        run_stage: Callable[..., T] = self.cache.load_or_compute
        return self.executor.submit(run_stage, stage, *arguments)


@contextmanager
def start_worker(cache: Cache) -> Iterator[Worker]:
    # Until the child has installed its handlers, a signal would print a traceback. It inherits this mask.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
    try:
        executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        executor.submit(_initialize_worker)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    try:
        yield Worker(executor, cache)
        executor.shutdown()
    except BrokenProcessPool as error:
        message = "the worker process was killed; allow the command more memory, and run it again"
        raise WorkerKilledError(message) from error
    finally:
        executor.terminate_workers()


def _initialize_worker() -> None:
    """Make SIGINT and the death of the parent end this process silently."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINATION_SIGNALS)
    configure_thread_pools()
