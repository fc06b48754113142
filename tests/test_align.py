from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from capture_files import BASE_FROM_CAMERA, START_SECONDS, BagWriter, compute_stamp
from reloc_cli.cli import main
from reloc_core import Localizer, Map, RelocError
from reloc_core.poses import Similarity, compute_pose_error, invert_pose, make_look_at_pose
from reloc_mapping.alignment.correspondences import align_to_poses, align_to_positions
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.trajectory_output import write_trajectory
from reloc_mapping.fitting.vertical import estimate_vertical

SCRAMBLED_FROM_TRUE = Similarity(0.37, Rotation.from_rotvec([1, -2, 0.5]).as_matrix(), np.array([5.0, -3, 9]))
COLLINEAR_POSES = np.array([make_look_at_pose((x, 0, 1), (x, 5, 1), (0, 0, 1)) for x in range(6)])
FRAME_NAMES = list("abcdef")
vectors = st.lists(st.floats(-3, 3), min_size=3, max_size=3).map(np.array)
similarities = st.builds(
    lambda scale, rotation_vector, translation: Similarity(
        scale, Rotation.from_rotvec(rotation_vector).as_matrix(), translation * 1e6
    ),
    st.floats(0.01, 100),
    vectors,
    vectors,
)


@pytest.fixture(scope="module")
def true_map(small_map):
    loaded_map = Map.load(small_map)
    return replace(
        loaded_map, frame_stamps=[compute_stamp(index) - START_SECONDS for index in range(len(loaded_map.frame_names))]
    )


@pytest.fixture
def run_align(true_map, tmp_path, capsys):
    """Runs the command on the map transformed by SCRAMBLED_FROM_TRUE. Returns the aligned map or the error message."""
    true_map.transform_frame(SCRAMBLED_FROM_TRUE, metric=False).save(tmp_path / "in.reloc")

    def run_command(*arguments):
        status = main(["align", str(tmp_path / "in.reloc"), "--out", str(tmp_path / "out.reloc"), *map(str, arguments)])
        captured = capsys.readouterr()
        assert (tmp_path / "out.reloc").exists() == ("residual" in captured.out) == (status == 0)
        return captured.err if status else Map.load(tmp_path / "out.reloc")

    return run_command


def assert_restored(aligned_map, true_map):
    assert aligned_map.metric
    np.testing.assert_allclose(aligned_map.frame_poses, true_map.frame_poses, atol=1e-4)


@given(similarities)
def test_align_to_poses_recovers_similarity_from_collinear_poses(similarity):
    target_poses = np.array([similarity.transform_pose(pose) for pose in COLLINEAR_POSES])
    actual = align_to_poses(FRAME_NAMES, COLLINEAR_POSES, target_poses).new_from_map
    np.testing.assert_allclose(
        actual.transform_points(np.eye(3)), similarity.transform_points(np.eye(3)), atol=1e-5, rtol=0
    )


def test_alignment_refuses_degenerate_and_poor_fits():
    collinear_positions, corners = COLLINEAR_POSES[:, :3, 3], np.r_[np.eye(3), -np.eye(3)] * (3, 2, 1)
    for source, target, message in [
        (collinear_positions, collinear_positions, "one line"),
        (collinear_positions[:2], collinear_positions[:2], "at least 3"),
        (corners, -corners, "poor fit"),
        (corners, 0 * corners, "one position"),
    ]:
        with pytest.raises(RelocError, match=message):
            align_to_positions(FRAME_NAMES, source, target)
    with pytest.raises(RelocError, match="too few directions"):
        estimate_vertical(COLLINEAR_POSES)


def test_align_applies_time_offset_to_trajectory(run_align, true_map, small_scene, tmp_path):
    write_trajectory(tmp_path / "t.txt", [(compute_stamp(i), pose) for i, pose in enumerate(true_map.frame_poses)])
    assert f"--time-offset {START_SECONDS:.6f}" in run_align("--trajectory", tmp_path / "t.txt")
    assert "poor fit" in run_align("--trajectory", tmp_path / "t.txt", "--time-offset", START_SECONDS + 3)
    assert_restored(run_align("--trajectory", tmp_path / "t.txt", "--time-offset", START_SECONDS), true_map)
    localizer, true_trajectory = (
        Localizer.load(tmp_path / "out.reloc"),
        read_trajectory(small_scene / "query/truth.txt"),
    )
    queries = list(read_queries([small_scene / "query"]))[:7]
    results = [
        (localizer.locate(query.image, query.camera), true_trajectory.find_pose(query.name)) for query in queries
    ]
    assert (
        np.median([compute_pose_error(result.map_from_camera, pose)[0] for result, pose in results if result.ok]) < 0.1
    )


def test_align_refuses_trajectory_of_base_frame(run_align, true_map, tmp_path):
    base_poses = true_map.frame_poses @ invert_pose(BASE_FROM_CAMERA)
    write_trajectory(tmp_path / "t.txt", zip(true_map.frame_stamps, base_poses))
    assert "optical frame" in run_align("--trajectory", tmp_path / "t.txt")


def test_align_reads_trajectory_from_odometry_bag(run_align, true_map, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        bag.write_transform("/tf_static", START_SECONDS, "base_link", "optical", BASE_FROM_CAMERA)
        for index, pose in enumerate(true_map.frame_poses):
            bag.write_odometry("/odom", compute_stamp(index), pose @ invert_pose(BASE_FROM_CAMERA))
    assert "--camera-frame" in run_align("--trajectory", tmp_path / "run")
    assert_restored(
        run_align("--trajectory", tmp_path / "run", "--camera-frame", "optical", "--time-offset", START_SECONDS),
        true_map,
    )


def test_align_restores_map_from_three_positions(run_align, true_map, tmp_path):
    rows = [";".join(map(str, [true_map.frame_names[i], *true_map.frame_poses[i, :3, 3]])) for i in (0, 5, 9)]
    (tmp_path / "p.csv").write_text("\r\n".join(["image;x;y;z", *rows]))
    assert_restored(run_align("--positions", tmp_path / "p.csv"), true_map)


def test_align_levels_and_scales_by_distance(run_align, true_map):
    assert "scale is unknown" in run_align("--level")
    true_poses, names = true_map.frame_poses, true_map.frame_names
    assert "close together" in run_align("--distance", names[0], names[0], 1)
    aligned_map = run_align(
        "--level",
        "--distance",
        names[0],
        names[15],
        compute_pose_error(true_poses[0], true_poses[15])[0],
        "--height",
        true_poses[0, 2, 3],
    )
    assert aligned_map.metric
    np.testing.assert_allclose(aligned_map.frame_poses[:, 2], true_poses[:, 2], atol=0.1)
    assert aligned_map.frame_poses[0, 0, 2] > 0.8


def test_align_keeps_poses_when_only_declared_metric(run_align, true_map):
    assert "say what to align to" in run_align()
    assert_restored(run_align("--metric"), true_map.transform_frame(SCRAMBLED_FROM_TRUE, metric=True))
