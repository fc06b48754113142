"""Reading a large file in parts, for as long as a map is in use."""

import io
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from reloc_core.errors import RelocError

BLOCK_BYTES = 2**15


class MapFileError(RelocError):
    """The map's file is at fault, and not the image that was being located."""


class VerifiedFile(io.RawIOBase):
    """A file of which every block reads as it did the first time, when the map's checksum was computed.

    Renaming another file over it, or deleting it, has no effect. Overwriting it in place makes reads raise.
    """

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor, self._position = path, descriptor, 0
        self._size = os.fstat(descriptor).st_size
        self._block_checksums = np.full(self._size // BLOCK_BYTES + 1, -1)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("negative seek position")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        blocks = map(self._read_block, range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)))
        data = memoryview(b"".join(blocks))[start % BLOCK_BYTES :][: max(0, stop - start)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()

    def _read_block(self, index: int) -> bytes:
        try:
            block = os.pread(self._descriptor, BLOCK_BYTES, index * BLOCK_BYTES)
        except OSError as error:
            raise MapFileError(f"{self._path}: cannot be read ({error.strerror}); load the map again") from error
        if self._block_checksums[index] not in (-1, checksum := zlib.crc32(block)):
            raise MapFileError(f"{self._path}: was overwritten while in use; load it again, and replace maps with mv")
        self._block_checksums[index] = checksum
        return block
