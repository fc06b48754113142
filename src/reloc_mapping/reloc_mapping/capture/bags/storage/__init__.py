"""Reading the storage files of bags.

rosbags' own readers refuse an interrupted recording and decompress without a limit, so it only deserializes messages.
"""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from reloc_core.errors import RelocError
from reloc_mapping.capture.bags.storage import mcap, ros1, sqlite
from reloc_mapping.capture.bags.storage.channel import DamagedDataError, FileIndex
from reloc_mapping.capture.bags.storage.decompression import ZSTD_MAGIC, decompress_file


def index_storage_file(path: Path, stack: ExitStack) -> FileIndex:
    """The channels of a file. They can be read until `stack` closes. Raises DamagedDataError if it is not a bag."""
    try:
        if _read_magic(path).startswith(ZSTD_MAGIC):
            output_path = Path(stack.enter_context(TemporaryDirectory()), "bag")
            decompress_file(path, output_path)
            return _index_uncompressed_file(output_path, stack)
        return _index_uncompressed_file(path, stack)
    except OSError as error:
        raise RelocError(
            f"{path}: cannot be read ({error.strerror}); check the path, and the free space in {gettempdir()}"
        ) from error


def _index_uncompressed_file(path: Path, stack: ExitStack) -> FileIndex:
    magic = _read_magic(path)
    if magic.startswith(mcap.MAGIC):
        return mcap.index_file(path)
    if magic.startswith(ros1.MAGIC):
        return ros1.index_file(path)
    if magic.startswith(sqlite.MAGIC):
        return sqlite.index_file(path, stack)
    raise DamagedDataError("it has no MCAP, SQLite or ROS 1 signature" if magic else "it is empty")


def _read_magic(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise DamagedDataError("it is not a regular file")
    with path.open("rb") as stream:
        return stream.read(16)
