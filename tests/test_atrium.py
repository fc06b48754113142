import numpy as np
import pytest

from reloc_core.errors import RelocError
from reloc_core.imaging.images import read_image
from reloc_core.io.calibration_file import load_camera
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_sim.atrium import DEFAULT_SIZE_METERS, MIN_SIZE_METERS, SMALL_CAMERA, atrium_mesh, routes, write_small_atrium
from reloc_sim.renderers import open_renderer


@pytest.fixture(scope="module")
def atrium(tmp_path_factory):
    directory = tmp_path_factory.mktemp("atrium")
    return directory, write_small_atrium(directory, seed=3)


def compute_ncc(image, view):
    return np.corrcoef(image[view.depth > 0].ravel(), view.image[view.depth > 0].ravel())[0, 1]


def test_atrium_capture_matches_mesh_with_sensor_noise(atrium, tmp_path):
    directory, mesh = atrium
    frames = read_capture(directory / "capture", tmp_path).frames
    assert len(frames) == 60 and frames[0].camera.to_pinhole() == SMALL_CAMERA
    with open_renderer("embedded", mesh, SMALL_CAMERA) as renderer:
        pairs = [(frame.load_view(), renderer.render(frame.map_from_camera)) for frame in frames[::3]]
    assert min(compute_ncc(captured.image, expected) for captured, expected in pairs) > 0.95
    measured, expected = np.array([(captured.depth, expected.depth) for captured, expected in pairs]).swapaxes(0, 1)
    assert not measured[expected == 0].any() and 0.02 < np.mean(measured[expected > 0] == 0) < 0.25
    errors, depths = (measured - expected)[measured > 0], expected[measured > 0]
    assert abs(errors.mean()) < 0.001 and 0.002 < errors[depths < 2.5].std() < errors[depths > 4].std() < 0.02


@pytest.mark.parametrize("query_set", ["medium", "low"])
def test_atrium_queries_match_true_poses_offset_from_capture(atrium, tmp_path, query_set):
    directory, mesh = atrium
    true_trajectory, camera = (
        read_trajectory(directory / query_set / "truth.txt"),
        load_camera(directory / query_set / "camera.yaml"),
    )
    assert len(true_trajectory.poses) == 20 and camera.to_pinhole() == SMALL_CAMERA
    with open_renderer("embedded", mesh, camera) as renderer:
        for image_name, pose in zip(true_trajectory.names, true_trajectory.poses, strict=True):
            assert compute_ncc(read_image(directory / query_set / "images" / image_name), renderer.render(pose)) > 0.8
    capture_positions = np.array(
        [frame.map_from_camera[:3, 3] for frame in read_capture(directory / "capture", tmp_path).frames]
    )
    assert (
        np.linalg.norm(true_trajectory.poses[:, None, :3, 3] - capture_positions, axis=-1).min()
        >= MIN_SIZE_METERS[1] / 30
    )


def test_sample_aerial_pose_is_elevated_and_pitched_down():
    rng = np.random.default_rng(0)
    poses = np.array([routes.sample_aerial_pose(np.array(DEFAULT_SIZE_METERS), rng) for _ in range(200)])
    assert 3 <= poses[:, 2, 3].min() < 4 and 17 < poses[:, 2, 3].max() <= 18
    assert poses[:, 2, 2].max() < -np.sin(np.radians(20))


def test_atrium_mesh_seed_determines_layout_and_textures(atrium):
    same_seed_mesh, other_seed_mesh = atrium_mesh(3, MIN_SIZE_METERS), atrium_mesh(4, MIN_SIZE_METERS)
    assert np.array_equal(same_seed_mesh.vertices, atrium[1].vertices) and np.array_equal(
        same_seed_mesh.texture, atrium[1].texture
    )
    assert not np.array_equal(other_seed_mesh.vertices, same_seed_mesh.vertices)
    assert np.mean(other_seed_mesh.texture[:400, :400] == same_seed_mesh.texture[:400, :400]) < 0.1


def test_write_small_atrium_refuses_to_overwrite(atrium):
    expected_paths = sorted(atrium[0].rglob("*"))
    with pytest.raises(RelocError, match="exists already"):
        write_small_atrium(atrium[0])
    assert sorted(atrium[0].rglob("*")) == expected_paths
