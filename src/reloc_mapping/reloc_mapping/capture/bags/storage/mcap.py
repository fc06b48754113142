"""The records of an MCAP file: https://mcap.dev/spec."""

import io
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from reloc_mapping.capture.bags.storage.channel import DamagedDataError, FileIndex
from reloc_mapping.capture.bags.storage.chunked_file import (
    ChannelDefinition,
    Chunk,
    ChunkedFile,
    MessageIndex,
    MessageRecord,
    Record,
    read_metadata,
)

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX = range(2, 8)


def index_file(path: Path) -> FileIndex:
    with path.open("rb") as stream:
        stream.seek(-len(MAGIC), io.SEEK_END)
        is_finalized = stream.tell() > 0 and stream.read() == MAGIC
    return ChunkedFile(path, partial(_parse_records, {})).build_index(len(MAGIC), is_finalized)


def _parse_records(schema_names: dict[int, str], stream: BinaryIO, end: int) -> Iterator[Record]:
    while (offset := stream.tell()) < end:
        opcode, size = _read_fields(stream, "<BQ")
        record_end = stream.tell() + size
        if opcode == CHUNK:
            uncompressed_size, checksum = _read_fields(stream, "<16xQI")
            compression = _read_string(stream)
            (stored_size,) = _read_fields(stream, "<Q")
            yield Chunk(stream.tell(), stream.tell() + stored_size, compression, uncompressed_size, checksum)
        if not opcode or record_end > end:
            stream.seek(end if opcode == CHUNK else offset)
            raise DamagedDataError("a record is truncated or malformed")
        if opcode == FOOTER:
            return
        if opcode == SCHEMA:
            (schema_id,) = _read_fields(stream, "<H")
            schema_names[schema_id] = _read_string(stream)
        elif opcode == CHANNEL:
            channel_id, schema_id = _read_fields(stream, "<2H")
            topic, encoding = _read_string(stream), _read_string(stream)
            if schema_id in schema_names or not schema_id:
                yield ChannelDefinition(channel_id, topic, schema_names.get(schema_id, ""), encoding)
        elif opcode == MESSAGE:
            channel_id, time = _read_fields(stream, "<H4xQ8x")
            if stream.tell() <= record_end:
                yield MessageRecord(channel_id, time, offset, stream.tell(), record_end)
        elif opcode == MESSAGE_INDEX:
            channel_id, index_size = _read_fields(stream, "<HI")
            times, offsets = np.frombuffer(read_metadata(stream, index_size), "<u8").reshape(-1, 2).T
            yield MessageIndex(channel_id, times, offsets)
        if stream.tell() > record_end:
            raise DamagedDataError("a record is shorter than its fields")
        stream.seek(record_end)


def _read_fields(stream: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _read_string(stream: BinaryIO) -> str:
    return read_metadata(stream, *_read_fields(stream, "<I")).decode()
