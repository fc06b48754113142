"""Decompression with a limit on the output, which also gives the start of a truncated stream."""

import bz2
from compression import zstd
from pathlib import Path

import lz4.frame

from reloc_core.errors import RelocError
from reloc_mapping.capture.bags.storage.channel import DamagedDataError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DECOMPRESSORS = {"zstd": zstd.ZstdDecompressor, "lz4": lz4.frame.LZ4FrameDecompressor, "bz2": bz2.BZ2Decompressor}
BLOCK_BYTES = 2**22
# A compressed file may expand to the larger of these.
MAX_EXPANSION_RATIO, MAX_SMALL_FILE_BYTES = 200, 256 * 2**20


def decompress_record(data: bytes, compression: str, max_bytes: int) -> bytes:
    if compression not in DECOMPRESSORS:
        raise DamagedDataError(f"unknown compression {compression[:20]!r}")
    decompressor, blocks, size = DECOMPRESSORS[compression](), list[bytes](), 0
    try:
        # In blocks, because lz4 allocates `max_length` bytes at once.
        while not decompressor.eof and (block := decompressor.decompress(b"" if blocks else data, BLOCK_BYTES)):
            blocks.append(block)
            if (size := size + len(block)) > max_bytes:
                raise DamagedDataError(f"a record decompresses to more than {max_bytes:,} bytes")
    except (zstd.ZstdError, RuntimeError, OSError) as error:
        raise DamagedDataError(f"invalid {compression} data") from error
    return b"".join(blocks)


def decompress_file(path: Path, output_path: Path) -> None:
    """Write as much of a zstd file as decompresses. The storage reader reports a truncated result."""
    max_bytes = max(MAX_EXPANSION_RATIO * path.stat().st_size, MAX_SMALL_FILE_BYTES)
    with zstd.open(path) as source, output_path.open("wb") as output:
        try:
            while block := source.read1(BLOCK_BYTES):
                output.write(block)
                if output.tell() > max_bytes:
                    raise RelocError(
                        f"{path}: expands to more than {MAX_EXPANSION_RATIO} times its size; decompress it with zstd -d"
                    )
        except EOFError, zstd.ZstdError:
            return
