"""Every field of a calibration is either read, or refused with an error that names it."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core import Camera, RelocError, load_camera
from reloc_core.poses import invert_pose, make_pose_from_quaternion
from reloc_mapping.capture.formats import read_capture

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
CAMERA = Camera(640, 480, 525, 525, 319.5, 239.5)
BASE_FIELDS = "image_width: 640\nimage_height: 480\ncamera_matrix: [525, 0, 319.5, 0, 525, 239.5, 0, 0, 1]\n"
POINTS = np.random.default_rng(0).uniform((-0.5, -0.4, 1), (0.5, 0.4, 2), (20, 3))


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, np.zeros((480, 640), np.uint8))


def test_load_camera_reads_or_refuses_sample_calibrations():
    expected = replace(CAMERA, fx=525.505, fy=525.505)
    assert (
        load_camera(INPUT_DIRECTORY / "cam_cp1252.yaml") == load_camera(INPUT_DIRECTORY / "cam_utf16.yaml") == expected
    )
    assert load_camera(INPUT_DIRECTORY / "cam_dist_coeffs.yaml").distortion == (-0.3, 0.1, 0, 0, 0)
    fisheye = load_camera(INPUT_DIRECTORY / "cam_opencv_fisheye.yaml")
    assert (fisheye.model, fisheye.distortion) == ("equidistant", (-0.005, 0.04, -0.04, 0.007))
    with pytest.raises(RelocError, match="cols is 5, and data has 7 values"):
        load_camera(INPUT_DIRECTORY / "cam_decimal_comma.yaml")
    with pytest.raises(RelocError, match=r"cam_deep\.yaml: not a calibration [^\n]*$"):
        load_camera(INPUT_DIRECTORY / "cam_deep.yaml")


@pytest.mark.parametrize("change_case", [str, str.upper])
@pytest.mark.parametrize(
    "text",
    [
        "distCoeffs: [-0.3, 0.1, 0, 0, 0]",
        "dist: [[-0.3, 0.1, 0, 0, 0]]",
        "distortion: {k1: -0.3, k2: 0.1}",
        "k1: -0.3\nk2: 0.1\np1: 0",
        "Distortion_Coefficients: {rows: 5, cols: 1, data: [-0.3, 0.1, 0, 0, 0]}\nfisheye_model: 0",
        "d: [-0.3, 0.1, 0, 0, 0]\nfps: 30\nper_view_reprojection_errors: [0.2, 0.3]\nskew: 0.0",
    ],
)
def test_load_camera_reads_distortion_under_common_keys(text, change_case, tmp_path):
    (path := tmp_path / "camera.yaml").write_text(change_case(BASE_FIELDS + text))
    assert load_camera(path) == replace(CAMERA, distortion=(-0.3, 0.1, 0, 0, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("radial_terms: [0.1, 0.2]", "field radial_terms is not supported"),
        ("correction: [0.1, 0.2, 0, 0]", "field correction is not supported"),
        ("lens: {kc: 0.1}", "field kc is not supported"),
        ("xi: 0.9", "field xi is not supported"),
        ("line_delay: 3e-5", "field line_delay is not supported"),
        ("D: [0.1, 0, 0, 0]\ndist_coeffs: [0.2, 0, 0, 0]", "D and dist_coeffs give different values"),
        ("image_width: 320", "two values for image_width"),
        ("D: [0.1, 0, 0, 0]\nk1: 0.2", "more than one form"),
        ("D: [-0,3, 0,1, 0, 0, 0]", "D has 7 values"),
        ("distortion_model: plumb_bob\nfisheye_model: 1", "equidistant and plumb_bob"),
        ("a: &a [1]\nb: [" + "*a, " * 9 + "]", "aliases"),
    ],
)
def test_load_camera_names_unsupported_field(text, message, tmp_path):
    (path := tmp_path / "camera.yaml").write_text(BASE_FIELDS + text)
    with pytest.raises(RelocError, match=rf"camera\.yaml: .*{message}"):
        load_camera(path)


@given(st.lists(st.floats(-0.05, 0.05), min_size=14, max_size=14), st.floats(-0.01, 0.01))
def test_camera_with_14_coefficients_matches_opencv_and_unprojects_with_skew(coefficients, skew):
    camera = replace(CAMERA, model="rational_polynomial", distortion=tuple(coefficients))
    expected = cv2.projectPoints(POINTS, np.zeros(3), np.zeros(3), camera.matrix, np.array(coefficients))[0][:, 0]
    np.testing.assert_allclose(camera.project_points(POINTS), expected, atol=1e-6)
    camera = replace(camera, skew=skew)
    np.testing.assert_allclose(
        camera.unproject_pixels(camera.project_points(POINTS)), POINTS / POINTS[:, 2:], atol=1e-6
    )


def test_load_camera_reads_skew_from_camera_matrix(tmp_path):
    (path := tmp_path / "camera.yaml").write_text(BASE_FIELDS.replace("525, 0, 319.5", "525, 0.4, 319.5"))
    expected = POINTS @ np.array([[525, 0.4, 319.5], [0, 525, 239.5]]).T / POINTS[:, 2:]
    np.testing.assert_allclose(load_camera(path).project_points(POINTS), expected)


@pytest.mark.parametrize("arguments", [("640", 480, 1, 1, 0, 0), (640, 480, None, 1, 0, 0), (*[1] * 6, [], ())])
def test_camera_raises_for_wrong_types(arguments):
    with pytest.raises(RelocError):
        Camera(*arguments)


@pytest.mark.parametrize("fields", [{"fx": 1e-310}, {"fy": 1e300}, {"cx": -1e300}, {"distortion": (1e300,)}])
def test_camera_refuses_parameters_that_overflow(fields):
    with pytest.raises(RelocError):
        replace(CAMERA, **fields)


@pytest.mark.parametrize("key", ["T_cam_imu", "T_imu_cam"])
def test_kalibr_extrinsics_and_time_shift_apply_to_imu_poses(key, tmp_path):
    imu_from_camera = make_pose_from_quaternion((0.1, 0.2, 0.3), (0.5, -0.5, 0.5, -0.5))
    matrix = imu_from_camera if key == "T_imu_cam" else invert_pose(imu_from_camera)
    (tmp_path / "camchain.yaml").write_text(
        f"cam0:\n  {key}: {matrix.tolist()}\n  timeshift_cam_imu: 0.05\n"
        "  intrinsics: [525, 525, 319.5, 239.5]\n  resolution: [640, 480]\n"
    )
    write_image(tmp_path / "images/1700000000000000000.png")
    rows = [f"{1700000000 * 10**9 + index * 10**8},{index},0,0,1{',0' * 12}\n" for index in range(2)]
    (tmp_path / "poses.csv").write_text("".join(rows))
    (frame,) = read_capture(tmp_path, tmp_path / ".cache").frames
    np.testing.assert_allclose(
        frame.map_from_camera, make_pose_from_quaternion((0.5, 0, 0), (0, 0, 0, 1)) @ imu_from_camera, atol=1e-4
    )


def read_metashape_camera(directory, elements, sensor_type="frame"):
    write_image(directory / "a.png")
    (directory / "cameras.xml").write_text(
        f'<document><chunk><sensors><sensor id="0" type="{sensor_type}"><resolution width="640" height="480"/>'
        f'<calibration>{elements}</calibration></sensor></sensors><cameras><camera sensor_id="0" label="a">'
        f"<transform>{' '.join(map(str, np.eye(4).ravel()))}</transform></camera></cameras></chunk></document>"
    )
    return read_capture(directory, directory / ".cache").frames[0].camera


def test_metashape_skew_is_read_and_other_terms_are_refused(tmp_path):
    x, y = (POINTS[:, :2] / POINTS[:, 2:]).T
    expected = np.c_[319.5 + 502 * x - 3 * y, 239.5 + 500 * y]
    legacy_elements = "<fx>502</fx><fy>500</fy><cx>320</cx><cy>240</cy><skew>-3</skew>"
    for elements in ("<f>500</f><b1>2</b1><b2>-3</b2><p3>0</p3>", legacy_elements):
        np.testing.assert_allclose(read_metashape_camera(tmp_path, elements).project_points(POINTS), expected)
    for name, sensor_type in (("p3", "frame"), ("p4", "frame"), ("k4", "frame"), ("p1", "fisheye")):
        with pytest.raises(RelocError, match=f"{name} of the {sensor_type} sensor"):
            read_metashape_camera(tmp_path, f"<f>500</f><{name}>0.0005</{name}>", sensor_type)


def read_nerf_camera(directory, **fields):
    write_image(directory / "a.png")
    frames = [{"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}]
    (directory / "transforms.json").write_text(json.dumps({"FL_X": 525, "frames": frames} | fields))
    return read_capture(directory, directory / ".cache").frames[0].camera


def test_nerf_lens_fields_are_read_or_refused(tmp_path):
    camera = read_nerf_camera(tmp_path, K1=0.1, camera_model="opencv", latlong=False, aabb_scale=4)
    assert camera == replace(CAMERA, distortion=(0.1, 0, 0, 0, 0))
    for fields in ({"latlong": True}, {"ftheta_p0": 0.1}, {"k4": 0.1}, {"p1": 0.1, "is_fisheye": True}):
        with pytest.raises(RelocError, match=rf"transforms\.json: the field {next(iter(fields))} is not supported"):
            read_nerf_camera(tmp_path, **fields)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("angle", [1e-320, float("inf")])
def test_nerf_out_of_range_camera_angle_is_refused_without_warning(angle, tmp_path):
    with pytest.raises(RelocError, match=r"transforms\.json"):
        read_nerf_camera(tmp_path, camera_angle_y=angle)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("focal_length", "radial_distortion"), [(0, 0.1), (1e-320, 0.1), (500, 1e308), (500, "nan")])
def test_nvm_out_of_range_intrinsics_are_refused_without_warning(focal_length, radial_distortion, tmp_path):
    write_image(tmp_path / "a.png")
    (tmp_path / "model.nvm").write_text(f"NVM_V3\n1\na.png {focal_length} 1 0 0 0 1 2 3 {radial_distortion} 0\n")
    with pytest.raises(RelocError, match="out of range"):
        read_capture(tmp_path, tmp_path / ".cache")
