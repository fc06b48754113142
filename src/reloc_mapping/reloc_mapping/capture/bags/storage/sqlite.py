"""The tables of a ROS 2 SQLite file."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reloc_mapping.capture.bags.storage.channel import MAX_RECORD_BYTES, Channel, DamagedDataError, FileIndex

MAGIC = b"SQLite format 3\0"
# A damaged table can also give text that is not UTF-8, and values of any type.
DATABASE_ERRORS = (sqlite3.Error, UnicodeError, TypeError, OverflowError)


def index_file(path: Path, stack: ExitStack) -> FileIndex:
    """`stack` closes the database, and deletes the copy that an interrupted recording needs."""
    with path.open("rb") as stream:
        header = stream.read(32)
    page_size = int.from_bytes(header[16:18])
    page_size = 65536 if page_size < 512 else page_size
    page_count = path.stat().st_size // page_size
    is_truncated = page_count < int.from_bytes(header[28:32])
    log_path = path.with_name(f"{path.name}-wal")
    has_log = log_path.is_file() and log_path.stat().st_size > 0
    if is_truncated or has_log:
        # SQLite writes to a database to apply its write-ahead log, and reads a partial page as if it ended in zeros.
        path = Path(shutil.copyfile(path, Path(stack.enter_context(TemporaryDirectory()), "bag.db3")))
        os.truncate(path, page_count * page_size)
        if has_log:
            shutil.copyfile(log_path, f"{path}-wal")
    try:
        uri = path.absolute().as_uri() + ("" if has_log else "?immutable=1")
        database = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
        database.execute("PRAGMA writable_schema = ON")  # without it, SQLite does not open a truncated file
        channels = {
            topic_id: Channel(str(topic), str(message_type), str(encoding), partial(_read_message, database))
            for topic_id, topic, message_type, encoding in database.execute(
                "SELECT id, name, type, serialization_format FROM topics"
            )
        }
    except DATABASE_ERRORS as error:
        raise DamagedDataError(str(error)) from error
    is_complete = _index_messages(database, channels, check_data=is_truncated)
    loss = "is truncated or damaged: what was recorded after its last complete message is lost"
    return FileIndex(list(channels.values()), None if is_complete and not is_truncated else loss)


def _index_messages(database: sqlite3.Connection, channels: dict[int, Channel], check_data: bool) -> bool:
    """Returns whether every row was readable. One query per row, because a cursor loses the row before an error."""
    query = f"SELECT id, topic_id, timestamp{', data' * check_data} FROM messages WHERE id >= ? ORDER BY id LIMIT 1"
    next_id = 0
    try:
        while row := database.execute(query, (next_id,)).fetchone():
            row_id, topic_id, time = row[:3]
            if row_id < next_id:
                return False
            if topic_id in channels:
                channels[topic_id].index.fromlist([max(time, 0), row_id, 0])
            next_id = row_id + 1
    except DATABASE_ERRORS:
        return False
    return True


def _read_message(database: sqlite3.Connection, row_id: int, _offset: int) -> bytes:
    try:
        return database.execute("SELECT CAST(data AS BLOB) FROM messages WHERE id = ?", (row_id,)).fetchone()[0] or b""
    except DATABASE_ERRORS as error:
        raise DamagedDataError(str(error)) from error
