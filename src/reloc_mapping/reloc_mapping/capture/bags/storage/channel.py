"""What every storage format gives: the channels of a file, each with an index of its messages."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field

MAX_RECORD_BYTES = 512 * 2**20  # of a message or a chunk, compressed or not


class DamagedDataError(Exception):
    """A record is truncated, malformed or larger than MAX_RECORD_BYTES."""


@dataclass
class Channel:
    topic: str
    message_type: str
    encoding: str  # "cdr" or "ros1", unless it is unsupported
    read_message: Callable[[int, int], bytes]  # from a message's position and offset; raises DamagedDataError
    index: array[int] = field(default_factory=lambda: array("Q"))  # each message's log time in ns, position and offset


@dataclass
class FileIndex:
    channels: list[Channel]
    loss: str | None = None  # what could not be read, as the predicate of a sentence about the file
