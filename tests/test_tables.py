"""The table reader, tested through read_trajectory and read_positions."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloc_core.errors import RelocError
from reloc_core.poses import make_pose_from_quaternion, pose_to_quaternion
from reloc_mapping.alignment.positions import read_positions
from reloc_mapping.capture.trajectory import TrajectoryMatcher, read_trajectory

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
POSE = make_pose_from_quaternion((1, 2, 3), (0, 0, 0, 1))
ROW = "a.jpg 1 2 3 0 0 0 1"


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def write_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.mark.parametrize(
    ("file_name", "expected_stamps"),
    [
        ("traj_mm.csv", None),
        ("traj_wxyz.csv", None),
        ("traj_cols.txt", None),
        ("traj_noname.txt", None),
        ("traj_comment_wxyz.txt", None),
        ("traj_first_row_hdr.csv", None),
        ("traj_rs.txt", [1.6e9]),
        ("traj_rostopic.csv", [1.6e9]),
        ("traj_idx.csv", [100.5, 100.6]),
        ("traj_pandas.csv", [100.5, 100.6]),
        ("traj_secnsec.csv", [100, 100.5, 101, 101.5]),
        ("traj_simns.csv", [99, 101]),
    ],
)
def test_read_trajectory_returns_expected_pose_and_stamps(file_name, expected_stamps):
    trajectory = read_trajectory(INPUT_DIRECTORY / file_name)
    np.testing.assert_allclose(trajectory.poses[0], POSE)
    assert not trajectory.has_imu_poses
    if expected_stamps is None:
        assert trajectory.stamps is None and trajectory.names[0].startswith("00050")
    else:
        np.testing.assert_allclose(trajectory.stamps, expected_stamps, rtol=0, atol=1e-6)


def test_read_trajectory_preserves_quaternion_order_when_column_name_has_two_words():
    pose = read_trajectory(INPUT_DIRECTORY / "truth_two_word_header.csv").find_pose("000500.jpg")
    np.testing.assert_allclose(
        pose_to_quaternion(pose), (0.014269503, -0.144498029, -0.123396025, 0.981677198), atol=1e-8
    )


def test_read_trajectory_counts_empty_rows_and_rejects_partial_rows(write_table, capsys):
    assert read_trajectory(INPUT_DIRECTORY / "traj_first_row_hdr.csv").names == ["000502.jpg"]
    assert "skipped 2 rows with no values, the first on line 2" in capsys.readouterr().err
    assert read_trajectory(write_table(f"b.jpg{' nan' * 7}\n{ROW}")).names == ["a.jpg"]
    assert "skipped 1 rows" in capsys.readouterr().err
    with pytest.raises(RelocError, match="line 2: x is ''"):
        read_trajectory(INPUT_DIRECTORY / "traj_first_row.csv")


@pytest.mark.parametrize(
    ("file_name", "expected", "is_geodetic", "is_z_up"),
    [
        ("pos_zxy.csv", (-0.468, 0.021, 0.294), False, False),
        ("pos_mm.csv", (-0.4684, 0.0213, 0.2942), False, False),
        ("pos_northing_easting.csv", (690000.468, 5329999.748, 1.246), False, True),
        ("pos_latitude_longitude.csv", (1.299997720, 103.800004206, 20), True, True),
        ("pos_cp1252.csv", (1, 2, 3), False, False),
        ("pos_utf16.txt", (1, 2, 3), False, False),
    ],
)
def test_read_positions_returns_expected_coordinates(file_name, expected, is_geodetic, is_z_up):
    positions = read_positions(INPUT_DIRECTORY / file_name)
    np.testing.assert_allclose(positions.coordinates[0], expected, rtol=1e-12)
    assert (positions.names[0], positions.is_geodetic, positions.is_z_up) == ("000000.jpg", is_geodetic, is_z_up)


@pytest.mark.parametrize(
    "text",
    [
        "# image x y z, in metres\na b.jpg  1.00  2.00  3.00",
        "# image x y z, in mm\na b.jpg 1000 2000 3000",
        "# image z y x (map frame, millimetres)\na b.jpg 3000 2000 1000",
        "Survey of the kitchen\n\na b.jpg,1,2,3",
        "sep=;\nImage Name;Z_cm;Position X (cm);y in cm;note\na b.jpg;300;100;200;by the door",
        "Image Name z x y\na b.jpg 3 1 2",
        "Bild,x,y,z,\na b.jpg,1,2,3,",
        "#Label\tX\tY\tZ\na b.jpg\t\t1\t2\t3",
        ",,,,\n,a b.jpg,1,2,3",
        "\x0c\na b.jpg 1 2 3",
        "# image x y z (lens: 35 mm)\na b.jpg 1 2 3",
        "image,x,y,z\n,mm,cm,m\na b.jpg,1000,200,3",
        "image,x (northing),y (easting),z,unit\na b.jpg,2,1,3,m",
        "x y z file\n1 2 3 a b.jpg",
        "a b.jpg, 1 2 3  # by the door",
        'name,x [mm],y [mm],z [mm]\na b.jpg,"1,000.0","2,000","3,000.0"',
        "name;x [mm];y [mm];z [mm]\na b.jpg;1.000,0;2.000;3 000,0",
        "id,image,x,y,z,height\n7,a b.jpg,1,2,3,1.5",
    ],
)
def test_read_positions_returns_same_result_for_every_table_variant(text, write_table):
    positions = read_positions(write_table(text))
    assert positions.names == ["a b.jpg"]
    np.testing.assert_allclose(positions.coordinates, [(1, 2, 3)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"image a b c d f g i\n{ROW}", "line 1: the header has no column for x, y, z"),
        (f"# image x y z q0 q1 q2 q3\n{ROW}", "line 1: the header has no column for qx"),
        ("image,x,y,z,roll,pitch,yaw\na.jpg,1,2,3,0,0,0", "no column for qx"),
        (f"image x x z qx qy qz qw\n{ROW}", "two columns for x"),
        (f"# id image x y z qw qx qy qz\n{ROW}", "header has 9 columns, and the first row has 8"),
        (f"# image x y z qx qy qz qw\n# image x y z qw qx qy qz\n{ROW}", "different orders"),
        (f"image x[px] y[px] z[px] qx qy qz qw\n{ROW}", "unit 'px' is unknown"),
        (f"image x y z[mm] qx qy qz qw\n{ROW}", "only some of x, y and z"),
        (f"image lat lon alt qx qy qz qw\n{ROW}", "has latitude and longitude"),
        (f"{ROW} 5", "line 1: has 9 columns and no header"),
        (f"b.jpg 1 2\n{ROW}", "line 1: has 3 columns, not 8"),
        (f"{ROW}\nimage x y z qw qx qy qz\n{ROW}", "line 2: x is 'x'"),
        ("a.jpg 1 2 3 0 0 0 2", "line 1: the quaternion's length"),
        ("t,x,y,z,qx,qy,qz,qw\n2024-05-03 10:00:00,1,2,3,0,0,0,1", "line 2: the stamp is no number"),
        (f"ImageFile, Camera Position [X Y Z W P Q R]\n{ROW}", "line 1: it puts a quaternion's w first"),
        (f"# name, position (x y z), quaternion (w x y z)\n{ROW}", "line 1: it puts a quaternion's w first"),
        (f"image x y z qx qy qz qw unit\n{ROW} mm", "line 2: has a unit of its own"),
        ("# IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME\n1 1 0 0 0 1 2 3 1 a.jpg", "COLMAP's poses"),
        ("", "has no rows"),
    ],
)
def test_read_trajectory_error_names_cause_when_table_is_invalid(text, expected, write_table):
    with pytest.raises(RelocError, match=rf"table\.txt.*{expected}"):
        read_trajectory(write_table(text))


def test_read_positions_rejects_geodetic_coordinates_without_header(write_table):
    with pytest.raises(RelocError, match="add the header: image latitude longitude altitude"):
        read_positions(write_table((INPUT_DIRECTORY / "pos_latitude_longitude.csv").read_text().partition("\n")[2]))


def test_read_positions_treats_metashape_header_as_geodetic(write_table):
    positions = read_positions(write_table("#Label,X/Longitude,Y/Latitude,Z/Altitude\na.jpg,10,45,3"))
    assert positions.is_geodetic and positions.coordinates.tolist() == [[45, 10, 3]]


def test_read_trajectory_treats_frame_numbers_as_names(write_table):
    trajectory = read_trajectory(write_table("frame x y z qx qy qz qw\n000500 1 2 3 0 0 0 1"))
    assert trajectory.stamps is None and trajectory.find_row("000500.jpg") == 0


def test_read_trajectory_infers_one_stamp_unit_per_column(write_table):
    stamps = read_trajectory(
        write_table("".join(f"{seconds}000000000 1 2 3 0 0 0 1\n" for seconds in (99, 101, 102)))
    ).stamps
    np.testing.assert_allclose(stamps / stamps[0], (1, 101 / 99, 102 / 99))
    iso_8601_path = write_table("time,x,y,z,qx,qy,qz,qw\n1970-01-01T01:00:01.5+01:00,1,2,3,0,0,0,1")
    assert read_trajectory(iso_8601_path).stamps.tolist() == [1.5]


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    column_order=st.permutations(range(10)),
    separators=st.sampled_from([(" ", "."), ("\t", "."), (",", "."), (";", "."), (";", ","), ("\t", ","), (",", ",")]),
    unit=st.sampled_from([("", 1), (" [mm]", 1000), ("_cm", 100), (" (ft)", 1 / 0.3048)]),
    change_case=st.sampled_from([str, str.upper, str.title]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n# x is not y, and 1 2 3 are no row\n"]),
    title=st.sampled_from(["", "Run 3 of 2024\n", "# file: lab_rs_d435.bag, from the rig in room 3\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_read_trajectory_is_independent_of_column_order_units_and_dialect(
    write_table, seed, column_order, separators, unit, change_case, quoting, line_end, title, encoding
):
    rng, (delimiter, decimal_mark) = np.random.default_rng(seed), separators
    poses = [make_pose_from_quaternion(rng.normal(0, 1000, 3), rng.normal(size=4)) for _ in range(rng.integers(1, 4))]
    names = [f"Küche {index}.jpg" for index in range(len(poses))]
    header = ["image", "timestamp", "quality", *(axis + unit[0] for axis in "xyz"), "qx", "qy", "qz", "qw"]
    rows = [list(map(change_case, header))]
    for index, pose in enumerate(poses):
        numbers = [1.7e9 + index / 4, 0.5, *pose[:3, 3] * unit[1], *pose_to_quaternion(pose)]
        rows.append([names[index], *(f"{number:.9f}".replace(".", decimal_mark) for number in numbers)])
    writer = csv.writer(stream := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([row[index] for index in column_order] for row in rows)
    trajectory = read_trajectory(write_table(title + stream.getvalue().replace("\n", line_end), encoding))
    assert trajectory.names == names
    np.testing.assert_allclose(trajectory.poses, poses, atol=1e-6, rtol=0)
    np.testing.assert_allclose(trajectory.stamps, 1.7e9 + np.arange(len(poses)) / 4, atol=1e-5, rtol=0)


def test_trajectory_matcher_assigns_each_row_to_one_image(write_table):
    named_trajectory = read_trajectory(write_table("1.jpg 1 2 3 0 0 0 1\n2.jpg 1 2 3 0 0 0 1"))
    with pytest.raises(RelocError, match=r"one pose fits day/1\.jpg, night/1\.jpg"):
        TrajectoryMatcher(named_trajectory, ["day/1.jpg", "night/1.jpg"])
    matcher = TrajectoryMatcher(named_trajectory, ["1.jpg", "night/1.jpg", "1.png"])
    assert [matcher.find_pose(name) is not None for name in ("1.jpg", "night/1.jpg", "1.png")] == [True, False, False]
    assert matcher.get_missing_names() == ["2.jpg"]
    stamped_trajectory = read_trajectory(write_table("10.0 1 2 3 0 0 0 1\n10.2 1 2 3 0 0 0 1"))
    for names in (["left/10.1.png", "right/10.1.png"], ["a.mp4", "b.mp4"]):
        with pytest.raises(RelocError, match="one pose fits"):
            TrajectoryMatcher(stamped_trajectory, names)
