"""Indexing MCAP and ROS 1 files, which are both sequences of records with messages grouped in chunks.

The file is scanned from its start, so it needs no final summary: an interrupted recording reads like a complete one.
"""

import io
import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from reloc_core.poses import Array
from reloc_mapping.capture.bags.storage.channel import MAX_RECORD_BYTES, Channel, DamagedDataError, FileIndex
from reloc_mapping.capture.bags.storage.decompression import decompress_record

MAX_METADATA_BYTES = 16 * 2**20  # of a record's header, a channel's definition or a chunk's index


class ChannelDefinition(NamedTuple):
    channel_id: int
    topic: str
    message_type: str
    encoding: str


class MessageRecord(NamedTuple):
    channel_id: int
    time: int
    offset: int  # of the record
    data_start: int
    data_end: int


class MessageIndex(NamedTuple):
    """Of one channel in the preceding chunk."""

    channel_id: int
    times: Array
    offsets: Array


@dataclass(eq=False)
class Chunk:
    start: int
    end: int  # past the end of the file if the chunk is truncated
    compression: str | None
    uncompressed_size: int
    checksum: int = 0  # CRC-32 of the uncompressed records; 0 if there is none
    indexes: list[MessageIndex] = field(default_factory=list)


type Record = ChannelDefinition | MessageRecord | MessageIndex | Chunk
# Yields the records from a stream's position up to an end position. Raises one of PARSE_ERRORS at a damaged record.
type Parser = Callable[[BinaryIO, int], Iterator[Record]]

PARSE_ERRORS = (DamagedDataError, struct.error, KeyError, ValueError)


def read_metadata(stream: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= MAX_METADATA_BYTES or len(data := stream.read(size)) != size:
        raise DamagedDataError("a record is truncated or malformed")
    return data


class ChunkedFile:
    """A message's position is that of its chunk's data, or 0 if it is in no chunk."""

    def __init__(self, path: Path, parse_records: Parser) -> None:
        self._path, self._parse_records, self._size = path, parse_records, path.stat().st_size
        self._chunks: dict[int, Chunk] = {}
        self._definitions: dict[int, ChannelDefinition] = {}
        self._indexes: dict[int, array[int]] = defaultdict(lambda: array("Q"))

    def build_index(self, start: int, is_finalized: bool) -> FileIndex:
        """Index the records from `start`. `is_finalized` says whether the recorder closed the file."""
        with self._path.open("rb") as stream:
            stream.seek(start)
            is_complete = self._scan_records(stream, self._size, 0)
            scan_end = stream.tell()
        # A complete file defines its channels again at its end, so a chunk with an index need not be decompressed.
        indexed_ids = {index.channel_id for chunk in self._chunks.values() for index in chunk.indexes}
        use_indexes = is_complete and is_finalized and indexed_ids <= self._definitions.keys()
        damaged_count = 0
        for chunk in self._chunks.values():
            if use_indexes and chunk.indexes:
                for channel_id, times, offsets in chunk.indexes:
                    rows = np.column_stack([times, np.full_like(times, chunk.start), offsets])
                    self._indexes[channel_id].frombytes(rows.tobytes())
            else:
                damaged_count += not self._scan_chunk(chunk) and chunk.end <= self._size
            chunk.indexes.clear()
        losses = [f"has {damaged_count} damaged chunks, whose messages are lost"] if damaged_count else []
        if not is_finalized:
            losses.append("is truncated: what was recorded after its last complete message is lost")
        if not is_complete and (is_finalized or self._size - scan_end > MAX_METADATA_BYTES):
            losses.append(f"is damaged at byte {scan_end:,}: its last {self._size - scan_end:,} bytes are not read")
        channels = [
            Channel(*definition[1:], self._read_message, self._indexes[channel_id])
            for channel_id, definition in self._definitions.items()
        ]
        return FileIndex(channels, ", and ".join(losses) or None)

    def _scan_records(self, stream: BinaryIO, end: int, position: int) -> bool:
        """Add the records up to `end` to the index. Returns whether all were complete."""
        chunk = None
        try:
            for record in self._parse_records(stream, end):
                if isinstance(record, ChannelDefinition):
                    self._definitions[record.channel_id] = record
                elif isinstance(record, MessageRecord):
                    self._indexes[record.channel_id].extend((record.time, position, record.offset))
                elif isinstance(record, Chunk) and not position:
                    chunk = self._chunks[record.start] = record
                elif isinstance(record, MessageIndex) and chunk:
                    chunk.indexes.append(record)
        except PARSE_ERRORS:
            return False
        return True

    def _scan_chunk(self, chunk: Chunk) -> bool:
        try:
            data = _load_chunk(self._path, chunk)
        except DamagedDataError:
            return False
        return self._scan_records(io.BytesIO(data), len(data), chunk.start) and len(data) == chunk.uncompressed_size

    def _read_message(self, position: int, offset: int) -> bytes:
        data = _load_chunk(self._path, self._chunks[position]) if position else None
        with self._path.open("rb") if data is None else io.BytesIO(data) as stream:
            end = self._size if data is None else len(data)
            stream.seek(min(offset, end))
            try:
                # A ROS 1 index may point at the definition that precedes a message.
                message = next(
                    (item for item in self._parse_records(stream, end) if isinstance(item, MessageRecord)), None
                )
            except PARSE_ERRORS as error:
                raise DamagedDataError("a record is truncated or malformed") from error
            if message is None or message.data_end - message.data_start > MAX_RECORD_BYTES:
                raise DamagedDataError(f"a message is missing, or larger than {MAX_RECORD_BYTES >> 20} MiB")
            stream.seek(message.data_start)
            return stream.read(message.data_end - message.data_start)


@lru_cache(maxsize=2)
def _load_chunk(path: Path, chunk: Chunk) -> bytes:
    """The chunk's uncompressed records, or as many of them as a truncated chunk contains."""
    stored_size = min(chunk.end, path.stat().st_size) - chunk.start
    if max(stored_size, chunk.uncompressed_size) > MAX_RECORD_BYTES:
        raise DamagedDataError(f"a chunk is larger than {MAX_RECORD_BYTES >> 20} MiB")
    with path.open("rb") as stream:
        stream.seek(chunk.start)
        data = stream.read(stored_size)
    if chunk.compression:
        data = decompress_record(data, chunk.compression, chunk.uncompressed_size)
    if chunk.checksum and chunk.start + stored_size == chunk.end and zlib.crc32(data) != chunk.checksum:
        raise DamagedDataError("a chunk's checksum does not match")
    return data
