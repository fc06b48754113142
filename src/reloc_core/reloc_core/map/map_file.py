"""A map's container: a header with the format and a checksum, then NumPy arrays with no pickle."""

import hashlib
import io
import os
import struct
import textwrap
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.io.files import write_atomically
from reloc_core.io.input_file import open_file, read_file
from reloc_core.map.migration import migrate_arrays
from reloc_core.map.verified_file import MapFileError, VerifiedFile
from reloc_core.poses import Array

MAGIC, FORMAT_VERSION = b"RELOCMAP", 3
SITE_FORMAT_VERSION = 4  # format 3 with submaps. A map without them stays readable by earlier versions
TERRAIN_FORMAT_VERSION = 5  # format 3 with a terrain and no frames
HEADER = struct.Struct("<8sI32s")  # magic, format, SHA-256 of the rest
MAX_MAP_BYTES = 10**9  # of a map or a submap: of its file, and of its arrays after decompression
MAX_SITE_BYTES = 50 * 10**9
CHUNK_BYTES = 2**20


@contextmanager
def wrap_content_errors(name: Path | str) -> Iterator[None]:
    """Raise any error of the block as a RelocError: zipfile, NumPy, json and ONNX Runtime share no narrower type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RelocError) and str(error).startswith(f"{name}: "):  # from a nested block
            raise
        cause = textwrap.shorten(f"no {error}" if isinstance(error, KeyError) else str(error), 120)
        raise MapFileError(f"{name}: malformed map content ({cause}); build the map again") from error


class HashingWriter(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.checksum = stream, hashlib.sha256()

    def write(self, data: Any) -> int:
        self.checksum.update(data)
        return self._stream.write(data)


def get_submap_prefix(index: int) -> str:
    return f"submaps/{index}/"


def write_arrays(path: Path, arrays: Iterable[tuple[str, Array]], version: int) -> None:
    """Write the arrays one at a time. JPEG data is not compressed, so that a part of it can be read."""
    with write_atomically(path) as stream:
        stream.seek(HEADER.size)
        with zipfile.ZipFile(writer := HashingWriter(stream), "w") as archive:
            for key, array in arrays:
                member = zipfile.ZipInfo(f"{key}.npy")
                member.compress_type = zipfile.ZIP_STORED if key.endswith(".jpegs") else zipfile.ZIP_DEFLATED
                with archive.open(member, "w") as member_stream:
                    np.lib.format.write_array(member_stream, array, allow_pickle=False)
        stream.seek(0)
        stream.write(HEADER.pack(MAGIC, version, writer.checksum.digest()))


def is_site_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path, MAX_SITE_BYTES, "a map") as stream:
        return stream.read(HEADER.size).startswith(MAGIC + struct.pack("<I", SITE_FORMAT_VERSION))


def open_map_file(path: Path) -> BinaryIO:
    """A site's file stays on disk. Any other is read into memory."""
    if not is_site_file(path):
        return io.BytesIO(read_file(path, MAX_MAP_BYTES, "a map"))
    with open_file(path, MAX_SITE_BYTES, "a map") as stream:
        return cast(BinaryIO, VerifiedFile(path, os.dup(stream.fileno())))


def verify_header(path: Path, stream: BinaryIO) -> int:
    """Check the signature, the format and the checksum, and return the format."""
    header = stream.read(HEADER.size)
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise RelocError(f"{path}: not a reloc map; give a file that `reloc build` wrote")
    _, version, expected_checksum = HEADER.unpack(header.ljust(HEADER.size, b"\0"))
    if version > TERRAIN_FORMAT_VERSION:
        raise RelocError(
            f"{path}: the map has format {version}, newer than this reloc's {TERRAIN_FORMAT_VERSION}; upgrade reloc"
        )
    checksum = hashlib.sha256()
    while chunk := stream.read(CHUNK_BYTES):
        checksum.update(chunk)
    if checksum.digest() != expected_checksum:
        raise RelocError(f"{path}: the map is truncated or damaged; copy it again, or build it again")
    return version


def read_arrays(path: Path) -> Mapping[str, Array]:
    """The arrays in the current format. Each is decompressed when it is read."""
    stream = open_map_file(path)
    version = verify_header(path, stream)
    with wrap_content_errors(path):
        arrays = np.lib.npyio.NpzFile(stream, allow_pickle=False)  # zipfile skips the header
        assert arrays.zip
        members, sizes_by_submap = arrays.zip.infolist(), Counter[str]()
        for member in members:
            prefix = member.filename.rpartition("/")[0] if version == SITE_FORMAT_VERSION else ""
            sizes_by_submap[prefix] += member.file_size
        if max(sizes_by_submap.values(), default=0) > MAX_MAP_BYTES:
            raise ValueError(f"it decompresses to more than the limit of {MAX_MAP_BYTES / 1e6:,.0f} MB")
        # zipfile stops at the declared size only for deflate; one read of bzip2 or LZMA data is unbounded.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("unsupported compression method")
        return arrays if version >= FORMAT_VERSION else migrate_arrays(arrays)
