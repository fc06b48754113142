"""Writing located poses as a TUM trajectory, which evo reads."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from reloc_core.io.files import write_atomically
from reloc_core.io.outputs import OutputKind
from reloc_core.poses import Array, pose_to_quaternion
from reloc_core.runtime.terminal import print_note

STAMP_DECIMALS = 6
TRAJECTORY_MAGIC_BYTES = b"# written by reloc\n"
TRAJECTORY_KIND = OutputKind.from_magic_bytes("a trajectory that reloc wrote", TRAJECTORY_MAGIC_BYTES)


def write_trajectory(path: Path, poses: Iterable[tuple[float, Array]]) -> None:
    """Write pairs of a stamp in seconds and a pose."""
    with write_atomically(path) as stream:
        stream.write(TRAJECTORY_MAGIC_BYTES + b"# timestamp tx ty tz qx qy qz qw\n")
        for stamp, pose in poses:
            numbers = (f"{number:.9f}" for number in (*pose[:3, 3], *pose_to_quaternion(pose)))
            stream.write(f"{stamp:.{STAMP_DECIMALS}f} {' '.join(numbers)}\n".encode())


class TrajectoryEntry(NamedTuple):
    source: str  # the image, video or bag
    stamp: float | None  # seconds
    pose: Array | None  # None if the image was refused


def assign_stamps(entries: list[TrajectoryEntry]) -> list[float]:
    """Return a stamp for each entry. Each source keeps its own, unless they overlap those of an earlier source.

    Such a source is shifted by whole seconds to after all others. Images without a stamp follow, a second apart.
    """
    sequences: list[list[float]] = []  # each source's stamps; NaN if it has none
    previous_source = None
    for source, stamp, _ in entries:
        stamp = math.nan if stamp is None else round(stamp, STAMP_DECIMALS)
        if source != previous_source or not stamp > sequences[-1][0]:  # The same source may be given twice.
            sequences.append([])
        sequences[-1].append(stamp)
        previous_source = source

    intervals: list[tuple[float, float]] = []  # of the sources that keep their stamps: disjoint and sorted
    sequences_to_shift = []
    for sequence in sequences:
        start, end = sequence[0], max(sequence)
        index = bisect_left(intervals, start, key=lambda interval: interval[1])
        if math.isnan(start) or (index < len(intervals) and intervals[index][0] <= end):
            sequences_to_shift.append(sequence)
        else:
            intervals.insert(index, (start, end))

    last_stamp = intervals[-1][1] if intervals else -1.0
    for sequence in sequences_to_shift:
        stamps = [0.0] if math.isnan(sequence[0]) else sequence
        offset = math.floor(last_stamp) + 1 - math.floor(stamps[0])
        sequence[:] = [stamp + offset for stamp in stamps]
        last_stamp = max(sequence)
    return [stamp for sequence in sequences for stamp in sequence]


@contextmanager
def record_trajectory(path: Path | None) -> Iterator[list[TrajectoryEntry]]:
    """Yield a list of entries, whose poses are written to `path` when the block ends, unless `path` is None.

    An earlier trajectory is replaced only if the block succeeds with a pose. Otherwise the poses go to a new file.
    """
    entries: list[TrajectoryEntry] = []
    try:
        yield entries
    except BaseException:
        if path and has_pose(entries):
            unused_path = next(
                candidate for candidate in generate_candidate_paths(path) if not os.path.lexists(candidate)
            )
            write_entries(unused_path, entries)
            with suppress(OSError):  # After SIGHUP the terminal is closed.
                print_note(f"The run is incomplete; the poses so far are in {unused_path}")
        raise
    if path and (has_pose(entries) or not path.exists()):
        write_entries(path, entries)
    elif path:
        print_note(f"No image was located, so {path} still holds the earlier trajectory")


def has_pose(entries: list[TrajectoryEntry]) -> bool:
    return any(entry.pose is not None for entry in entries)


def generate_candidate_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in count(1):
        yield path.with_name(f"{path.stem}.partial-{number}{path.suffix}")


def write_entries(path: Path, entries: list[TrajectoryEntry]) -> None:
    stamped_entries = list(zip(assign_stamps(entries), entries))
    write_trajectory(path, [(stamp, entry.pose) for stamp, entry in stamped_entries if entry.pose is not None])
    if shifted := [
        entry for stamp, entry in stamped_entries if entry.stamp is not None and abs(stamp - entry.stamp) > 0.5
    ]:
        print_note(
            f"{path}: the stamps of {shifted[0].source} overlap another input's, and were shifted to follow them"
        )
