"""Settings of glibc's allocator. Only reloc's own executables change them."""

import ctypes
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
MAX_BUFFER_BYTES, MAX_RETAINED_BYTES = 32 * 2**20, 128 * 2**20


@cache
def retain_freed_buffers() -> None:
    """Reuse the memory of large images: a 4K buffer that is returned to the kernel costs 6,000 page faults."""
    set_option = ctypes.CDLL(None).mallopt
    set_option(M_MMAP_THRESHOLD, MAX_BUFFER_BYTES)
    set_option(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
