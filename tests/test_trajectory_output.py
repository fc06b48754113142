import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core import RelocError
from reloc_mapping.evaluation.trajectory_output import (
    TrajectoryEntry,
    assign_stamps,
    record_trajectory,
    write_trajectory,
)


def make_entries(stamps_by_source):
    return [
        TrajectoryEntry(str(index), stamp, np.eye(4))
        for index, stamps in enumerate(stamps_by_source)
        for stamp in stamps
    ]


@pytest.mark.parametrize(
    ("stamps_by_source", "expected"),
    [
        ([[None], [None], [None]], [0, 1, 2]),
        ([[200.5, 201.5], [100.5, 101.5]], [200.5, 201.5, 100.5, 101.5]),
        ([[0, 0.5, 1.5], [0, 0.25]], [0, 0.5, 1.5, 2, 2.25]),
        ([[0, 1], [0.25, 0.5]], [0, 1, 2.25, 2.5]),
        ([[None], [0, 1], [None]], [2, 0, 1, 3]),
        ([[0, 0.5, 0, 0.5]], [0, 0.5, 1, 1.5]),
    ],
)
def test_assign_stamps_preserves_source_stamps_unless_they_overlap(stamps_by_source, expected):
    assert assign_stamps(make_entries(stamps_by_source)) == expected


@given(st.lists(st.just([None]) | st.lists(st.integers(0, 99), min_size=1, unique=True).map(sorted), min_size=1))
def test_assign_stamps_returns_distinct_stamps(ticks_by_source):
    entries = make_entries([[tick and tick / 30 for tick in ticks] for ticks in ticks_by_source])
    assert len({f"{stamp:.6f}" for stamp in assign_stamps(entries)}) == len(entries)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), BrokenPipeError(), RelocError("damaged bag")])
def test_record_trajectory_writes_incomplete_run_to_new_file(tmp_path, capsys, error):
    write_trajectory(path := tmp_path / "poses.txt", [(7, np.eye(4))])
    for run_number in (1, 2):
        with pytest.raises(type(error)), record_trajectory(path) as entries:
            entries += make_entries([[run_number, 5]])
            raise error
        assert f"poses.partial-{run_number}.txt" in capsys.readouterr().err
    stamps = {path.name: np.loadtxt(path, ndmin=2)[:, 0].tolist() for path in tmp_path.iterdir()}
    assert stamps == {"poses.txt": [7], "poses.partial-1.txt": [1, 5], "poses.partial-2.txt": [2, 5]}


@pytest.mark.parametrize(("pose", "expected_stamp"), [(None, 7), (np.eye(4), 9)])
def test_record_trajectory_replaces_file_only_when_run_has_pose(tmp_path, pose, expected_stamp):
    write_trajectory(path := tmp_path / "poses.txt", [(7, np.eye(4))])
    with record_trajectory(path) as entries:
        entries.append(TrajectoryEntry("image", 9, pose))
    assert np.loadtxt(path)[0] == expected_stamp
