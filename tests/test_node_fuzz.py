"""A seeded random sequence of lifecycle requests, parameter changes and malformed messages. RELOC_SEED selects it."""

import os
import random
from math import inf, nan

import cv2
import pytest
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rcl_interfaces.msg import ParameterValue
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.parameter import Parameter
from reloc_msgs.msg import Status
from reloc_msgs.srv import Localize
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from reloc_core.image_messages import decode_image_message
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.harness.mock_camera import MockCamera
from relocalizer_client import start_relocalizer

STEP_COUNT = 500
EDGE_CASE_FLOATS = [nan, inf, -inf, 0.0, -1.0, 1.0, 1e-300, 1e30, 1e300]
EDGE_CASE_SIZES = [0, 1, 2, 3, 240, 320, 65536, 2**31, 2**32 - 1]
FRAME_IDS = [
    "camera_optical",
    "camera_optical",
    "base_link",
    "odom",
    "map",
    "",
    "/",
    "/base_link",
    "é\n%s{}",
    "x" * 999,
]
ENCODINGS = ["bgr8", "mono8", "mono16", "rgba16", "bayer_rggb8", "yuv422", "nv12", "32FC1", "8UC999", "h264", ""]
DISTORTION_MODELS = ["plumb_bob", "rational_polynomial", "equidistant", "", "unknown"]
TRANSITIONS = [*range(10), 255, "configure", "cleanup", "activate", "deactivate", "create", "é"]
VALID_SHUTDOWN_IDS = {"unconfigured": 5, "inactive": 6, "active": 7}  # excluded: they end the sequence
PARAMETER_VALUES = [
    None,
    True,
    False,
    0,
    -1,
    2**62,
    *EDGE_CASE_FLOATS,
    "",
    "auto",
    "é",
    "/",
    "base_link",
    [1],
    [nan],
    [""],
    [b"\0"],
]
PLAUSIBLE_VALUES = {
    "base_frame": ["base_link", "base_link", "camera_optical", ""],
    "cameras": [["image"], ["image", "rear/image"], ["image", "reloc/pose"], ["camera_info"], ["~"], ["x" * 240]],
    "method": ["cascade", "regressor", "retrieval"],
    **{name: [True, False] for name in ("rectified", "reliable", "track", "check_mount", "use_sim_time", "autostart")},
    **{name: ["odom", "map"] for name in ("map_frame", "odom_frame", "no_such_parameter")},
    "mask": ["", [""]],
    "max_repeats": [0, 1],
    "max_rate": [0, 100.0],
    "publish_map_to_odom": [True, False],
    "datum_sigma": [0.0],
}


class Fuzzer:
    def __init__(self, client, query, seed):
        self._client, self._query, self._random = client, query, random.Random(seed)
        self._jpeg = cv2.imencode(".jpg", decode_image_message(query.make_messages()[0]))[1].tobytes()
        topics = {Image: "image", CompressedImage: "image/compressed", CameraInfo: "camera_info", Clock: "/clock"}
        node = client.harness.node
        self._publishers = {
            message_type: node.create_publisher(message_type, topic, 10) for message_type, topic in topics.items()
        }
        self._tf_publishers = [node.create_publisher(TFMessage, topic, STATIC_QOS) for topic in ("/tf", "/tf_static")]
        self.statuses = client.harness.collect_messages(Status, "reloc/status")

    def run_step(self):
        actions = {self.request_transition: 2, self.set_parameters: 3, self.publish_frame: 6, self.publish_tf: 4}
        actions |= {self.request_localization: 2, self.publish_clock: 0.5, self.restart_node: 0.5}
        self._random.choices(list(actions), list(actions.values()))[0]()

    def destroy_publishers(self):
        for publisher in (*self._publishers.values(), *self._tf_publishers):
            self._client.harness.node.destroy_publisher(publisher)

    def request_transition(self):
        transition = self._random.choice(TRANSITIONS)
        if transition != VALID_SHUTDOWN_IDS[self._client.get_state()]:
            self._client.change_state(transition)

    def restart_node(self):
        """Configure and activate with random parameters, and with valid ones if that fails."""
        self._client.reset_node(base_frame="base_link")
        for _ in range(3):
            self.set_parameters()
        if not (self._client.change_state("configure") and self._client.change_state("activate")):
            self._client.activate_node(base_frame="base_link")

    def set_parameters(self):
        choose, messages = self._random.choice, []
        plausible_values = PLAUSIBLE_VALUES | {"map": [self._client.map_path, __file__]}
        for name in self._random.choices(list(plausible_values), k=choose([0, 1, 1, 3])):
            value = choose(choose([PARAMETER_VALUES, plausible_values[name]]))
            messages.append(Parameter(name, value=value).to_parameter_msg())
            if self._random.random() < 0.1:
                messages[-1].value = ParameterValue(type=choose([5, 9, 10, 255]))
        service_type, suffix = choose([(SetParameters, ""), (SetParametersAtomically, "_atomically")])
        self._client.call_service(service_type, f"relocalizer/set_parameters{suffix}", parameters=messages)

    def publish_frame(self):
        self._ensure_active()
        status_count = len(self.statuses)
        for message in reversed(self._make_frame()):
            self._publishers[type(message)].publish(message)
        self._client.harness.spin_for(0.02, lambda: len(self.statuses) > status_count)

    def request_localization(self):
        self._ensure_active()
        image, info = self._make_frame()
        fields = {"image" if isinstance(image, Image) else "compressed_image": image}
        fields |= {
            "camera_info": self._random.choice([info, info, CameraInfo()]),
            "rectified": self._sample_bernoulli(0.3),
        }
        self.statuses.append(self._client.call_service(Localize, "reloc/localize", **fields).status)

    def publish_tf(self):
        transforms = []
        for _ in range(self._random.randrange(4)):
            translation = Vector3(**dict(zip("xyz", self._mutate_floats([0.1, 0.0, 1.0]))))
            rotation = Quaternion(**dict(zip("xyzw", self._mutate_floats([0.5, -0.5, 0.5, -0.5]))))
            header, child = self._make_header("base_link"), self._make_header("camera_optical").frame_id
            transform = Transform(translation=translation, rotation=rotation)
            transforms.append(TransformStamped(header=header, child_frame_id=child, transform=transform))
        self._random.choice(self._tf_publishers).publish(TFMessage(transforms=transforms))

    def publish_clock(self):
        self._publishers[Clock].publish(Clock(clock=Time(sec=self._random.choice([0, 5, 2**31 - 1]))))

    def _ensure_active(self):
        if self._client.get_state() != "active":
            self.restart_node()

    def _sample_bernoulli(self, probability):
        return self._random.random() < probability

    def _mutate_floats(self, values):
        probability = self._random.choice([0, 0, 0.2, 1])
        return [
            self._random.choice(EDGE_CASE_FLOATS) if self._sample_bernoulli(probability) else float(value)
            for value in values
        ]

    def _make_header(self, frame_id):
        choose = self._random.choice
        stamp = Time(sec=choose([-(2**31), -1, 0, 5, 5, 2**31 - 1]), nanosec=choose([0, 0, 1, 2**32 - 1]))
        return Header(stamp=stamp, frame_id=choose([frame_id, choose(FRAME_IDS)]))

    def _make_frame(self):
        choose, (image, info) = self._random.choice, self._query.make_messages()
        for message, names in (
            (image, ["width", "height", "step"]),
            (info, ["width", "height", "binning_x", "binning_y"]),
            (info.roi, ["width", "height", "x_offset", "y_offset"]),
        ):
            for name in filter(lambda _: self._sample_bernoulli(0.1), names):
                setattr(message, name, choose(EDGE_CASE_SIZES))
        for name in filter(lambda _: self._sample_bernoulli(0.4), "krp"):
            setattr(info, name, self._mutate_floats(getattr(info, name)))
        if self._sample_bernoulli(0.3):
            info.distortion_model, info.d = (
                choose(DISTORTION_MODELS),
                self._mutate_floats([0.0] * choose([0, 1, 4, 5, 8, 99])),
            )
        if self._sample_bernoulli(0.3):
            image.encoding, image.is_bigendian = choose(ENCODINGS), choose([0, 1, 255])
        if self._sample_bernoulli(0.2):
            data = choose([b"", self._jpeg, self._jpeg[: len(self._jpeg) // 2], self._random.randbytes(99)])
            image = CompressedImage(format=choose(["jpeg", "16UC1; compressedDepth", ""]), data=data)
        image.header = self._make_header("camera_optical")
        info.header = choose([image.header, image.header, self._make_header("camera_optical")])
        return image, info


@pytest.mark.parametrize("seed", [int(os.environ.get("RELOC_SEED", "0"))])
def test_relocalizer_survives_random_sequence_and_leaks_nothing(small_map, easy_query, seed, monkeypatch):
    # OpenCV's thread pool starts at its first use, and would count as a leak.
    monkeypatch.setenv("OPENCV_FOR_THREADS_NUM", "1")
    with start_relocalizer(small_map) as client:
        expected = client.count_baseline_resources()
        fuzzer = Fuzzer(client, easy_query, seed)
        for _ in range(STEP_COUNT):
            fuzzer.run_step()
        fuzzer.destroy_publishers()
        client.reset_node()
        client.assert_resources(expected)
        client.activate_node()
        assert (
            MockCamera(client.harness).send_and_wait(*easy_query.make_messages()).compute_error(easy_query.truth)[0]
            < 0.1
        )
        output = client.harness.read_output(client.process)
    assert not {status.detail for status in fuzzer.statuses if status.reason == "internal_error"}, output
    assert "Traceback" not in output, output
    assert {"unreadable_image", "bad_calibration"} <= {status.reason for status in fuzzer.statuses}
