"""The node's masks, and its handling of a wrong calibration."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import TransformStamped
from reloc_msgs.srv import Localize
from tf2_msgs.msg import TFMessage

from miscalibration import BARREL_DISTORTION, RECTIFICATION, compute_unrectified_pose, scale_focal_length
from reloc_core.poses import make_pose
from reloc_node.common.messages import make_camera_info_message
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness
from relocalizer_client import STATE_QOS, RelocalizerClient


@pytest.fixture(scope="module")
def client(small_map):
    with NodeTestHarness() as harness:
        client = RelocalizerClient(harness, small_map, autostart=False)
        yield client
        assert harness.stop_node(client.process) == 0 and "Traceback" not in harness.read_output(client.process)


@pytest.fixture(scope="module")
def base_from_camera(client):
    """Of both cameras. The node does not check the mount of a base frame with `optical` in its name."""
    transforms = [TransformStamped(child_frame_id=frame) for frame in ("camera_optical", "rear_optical")]
    for transform in transforms:
        transform.header.frame_id, transform.transform.translation.x = "base_optical", 1.0
    client.harness.node.create_publisher(TFMessage, "/tf_static", STATE_QOS).publish(TFMessage(transforms=transforms))
    return make_pose(np.eye(3), (1, 0, 0))


def write_mask(path, shape, masked_column_count):
    mask = np.full(shape, 255, np.uint8)
    mask[:, :masked_column_count] = 0
    cv2.imwrite(path, mask)
    return str(path)


def test_configure_rejects_invalid_mask(client, tmp_path):
    for mask, message in [
        (f"{tmp_path}/missing.png", "missing.png: cannot be read"),
        (write_mask(tmp_path / "black.png", (48, 64), 64), "black.png: masks the whole image"),
        (["", ""], "mask lists 2 files, and cameras 1 topics"),
    ]:
        client.reset_node(mask=mask)
        assert not client.change_state("configure") and client.get_state() == "unconfigured"
        client.harness.wait_until(
            lambda message=message: client.states and message in client.states[-1].detail, message
        )


def test_mask_applies_to_its_own_camera_and_to_service(client, base_from_camera, easy_query, tmp_path):
    masks = [write_mask(tmp_path / "left.png", (48, 64), 24), write_mask(tmp_path / "square.png", (64, 64), 1)]
    client.activate_node(base_frame="base_optical", cameras=["image", "rear/image"], mask=masks)
    front_camera, rear_camera = MockCamera(client.harness), MockCamera(client.harness, "rear/image", "rear_optical")
    image, info = easy_query.make_messages()
    status = rear_camera.send_and_wait(image, info).status
    assert status.reason == "bad_mask" and "square.png" in status.detail
    masked_inlier_count = front_camera.send_and_wait(image, info).status.inliers
    masked, unmasked = (
        client.call_service(Localize, "reloc/localize", image=image, **fields).status
        for fields in ({}, {"camera_info": info})
    )
    assert 0 < masked.inliers == masked_inlier_count < unmasked.inliers


def test_base_pose_is_right_when_rectified_images_are_on_raw_topic(client, base_from_camera, easy_query):
    client.activate_node(base_frame="base_optical")
    image, _ = easy_query.make_messages()
    info = make_camera_info_message(replace(easy_query.camera, distortion=BARREL_DISTORTION), image.header)
    info.r = RECTIFICATION.ravel()
    mock_camera, expected = (
        MockCamera(client.harness),
        compute_unrectified_pose(easy_query.truth) @ np.linalg.inv(base_from_camera),
    )
    responses = [mock_camera.send_and_wait(image, info, 10 + index / 30) for index in range(3)]
    assert all(np.less(response.compute_error(expected), (0.05, 0.5)).all() for response in responses)
    assert responses[-1].status.source == "tracked"


def test_wrong_focal_length_gives_poses_warning_and_one_log_line(client, small_queries):
    client.activate_node()
    diagnostics, mock_camera = (
        client.harness.collect_messages(DiagnosticArray, "/diagnostics"),
        MockCamera(client.harness),
    )
    for index, query in enumerate(small_queries[:10]):
        if index == 7:
            assert client.set_parameters(map=client.map_path).successful
        image, _ = query.make_messages()
        info = make_camera_info_message(scale_focal_length(query.camera, 1.05), image.header)
        assert mock_camera.send_and_wait(image, info).compute_error(query.truth)[0] < 0.05
    diagnostics.clear()
    client.harness.wait_until(lambda: diagnostics, "diagnostics")
    row = diagnostics[-1].status[1]
    assert (
        row.level == DiagnosticStatus.WARN
        and "calibration_corrected: the calibration was corrected by focal" in row.message
    )
    assert client.harness.read_output(client.process).count("calibration_corrected") == 1
