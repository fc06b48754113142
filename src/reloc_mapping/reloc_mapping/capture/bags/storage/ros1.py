"""The records of a ROS 1 bag: https://wiki.ros.org/Bags/Format/2.0."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from reloc_mapping.capture.bags.storage.channel import MAX_RECORD_BYTES, DamagedDataError, FileIndex
from reloc_mapping.capture.bags.storage.chunked_file import (
    ChannelDefinition,
    Chunk,
    ChunkedFile,
    MessageIndex,
    MessageRecord,
    Record,
    read_metadata,
)

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE, INDEX, CHUNK, CONNECTION = b"\x02", b"\x04", b"\x05", b"\x07"


def index_file(path: Path) -> FileIndex:
    with path.open("rb") as stream:
        stream.seek(len(MAGIC))
        header = _parse_fields(read_metadata(stream, _read_size(stream)))
    if header.get(b"encryptor"):
        raise DamagedDataError("it is encrypted")
    is_finalized = 0 < int.from_bytes(header.get(b"index_pos", b""), "little") <= path.stat().st_size
    return ChunkedFile(path, _parse_records).build_index(len(MAGIC), is_finalized)


def _parse_records(stream: BinaryIO, end: int) -> Iterator[Record]:
    while (offset := stream.tell()) < end:
        header = _parse_fields(read_metadata(stream, _read_size(stream)))
        opcode, size = header[b"op"], _read_size(stream)
        start, record_end = stream.tell(), stream.tell() + size
        if opcode == CHUNK:
            compression = None if header[b"compression"] == b"none" else header[b"compression"].decode()
            (uncompressed_size,) = struct.unpack("<I", header[b"size"])
            # The recorder writes the sizes when it closes the chunk. Without compression, plain records follow.
            if compression and not size:
                uncompressed_size, record_end = MAX_RECORD_BYTES, end + 1
            yield Chunk(start, record_end, compression, uncompressed_size)
        if record_end > end:
            stream.seek(end if opcode == CHUNK else offset)
            raise DamagedDataError("a record is truncated")
        (channel_id,) = struct.unpack("<I", header.get(b"conn", bytes(4)))
        if opcode == CONNECTION:
            message_type = _parse_fields(read_metadata(stream, size))[b"type"].decode()
            yield ChannelDefinition(channel_id, header[b"topic"].decode(), message_type, "ros1")
        elif opcode == MESSAGE:
            seconds, nanoseconds = struct.unpack("<2I", header[b"time"])
            yield MessageRecord(channel_id, seconds * 10**9 + nanoseconds, offset, start, record_end)
        elif opcode == INDEX:
            rows = np.frombuffer(read_metadata(stream, size), "<u4").reshape(-1, 3).astype(np.uint64)
            yield MessageIndex(channel_id, rows[:, 0] * 10**9 + rows[:, 1], rows[:, 2])
        stream.seek(record_end)


def _read_size(stream: BinaryIO) -> int:
    return int.from_bytes(read_metadata(stream, 4), "little")


def _parse_fields(data: bytes) -> dict[bytes, bytes]:
    stream, fields = io.BytesIO(data), {}
    while stream.tell() < len(data):
        name, separator, value = read_metadata(stream, _read_size(stream)).partition(b"=")
        if not separator:
            raise DamagedDataError("a record's header is malformed")
        fields[name] = value
    return fields
