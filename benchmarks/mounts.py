"""Stream a video to the relocalizer with each misconfiguration, and count its right and wrong poses.

scripts/run python benchmarks/mounts.py MAP QUERY_DIRECTORY

The camera is assumed level on the robot, so a hand-held video gives a robot that tilts. Odometry is the ground truth.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from rcl_interfaces.srv import ListParameters
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from reloc_core import Map
from reloc_core.image_messages import decode_image_message
from reloc_core.poses import estimate_up, invert_pose, make_look_at_pose, make_pose
from reloc_node.common.messages import make_image_message, make_transform_message, seconds_to_stamp
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.harness.mock_camera import MockCamera, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

BODY_FROM_OPTICAL = make_look_at_pose((0, 0, 0), (1, 0, 0), (0, 0, 1))
BASE_FROM_BODY = make_pose(np.eye(3), (0.2, 0, 0.5))
BASE_FROM_OPTICAL = BASE_FROM_BODY @ BODY_FROM_OPTICAL
PERIOD_SECONDS = 0.1
MAX_ERROR = 0.1, 5.0  # metres and degrees, for a right pose


def make_rotation(axis, degrees):
    return make_pose(Rotation.from_euler(axis, degrees, degrees=True).as_matrix(), (0, 0, 0))


@dataclass
class MountCase:
    name: str
    frame: str = "optical"
    info_frame: str = ""
    mounts: dict = field(default_factory=lambda: {"optical": BASE_FROM_OPTICAL})
    is_rotated: bool = False
    baseline: float = 0.0
    zoom: float = 1.0


CASES = [
    MountCase("No mistake"),
    MountCase("Images stamped `base_link`", "base_link", "optical"),
    MountCase("A body frame", "body", mounts={"body": BASE_FROM_BODY}),
    MountCase("A body frame, pitched by 35°", "body", mounts={"body": BASE_FROM_BODY @ make_rotation("y", 35)}),
    MountCase("Images rotated by 180°", is_rotated=True),
    MountCase(
        "A right camera, stamped with the left frame",
        "left",
        mounts={"left": BASE_FROM_OPTICAL @ make_pose(np.eye(3), (-0.12, 0, 0))},
        baseline=0.12,
    ),
    MountCase("An ROI scaled to full size", zoom=4 / 3),
    MountCase("A mount that faces backwards", mounts={"optical": make_rotation("z", 180) @ BASE_FROM_OPTICAL}),
]


def make_messages(query, case):
    image, info = query.make_messages()
    pixels, (width, height) = decode_image_message(image), query.camera.size
    if case.zoom != 1:
        roi = info.roi = RegionOfInterest(width=round(width / case.zoom), height=round(height / case.zoom))
        pixels = cv2.resize(pixels[: roi.height, : roi.width], (width, height))
    info.p[3] = -query.camera.fx * case.baseline
    return make_image_message(cv2.rotate(pixels, cv2.ROTATE_180) if case.is_rotated else pixels, Header()), info


def run_case(map_path, queries, case, odom_from_map):
    """Counts of "right", "wrong" and each reason."""
    counts = Counter()
    with NodeTestHarness() as harness:
        harness.start_node("relocalizer", map=map_path, base_frame="base_link")
        transforms = [make_transform_message("base_link", *item, seconds_to_stamp(0)) for item in case.mounts.items()]
        harness.node.create_publisher(TFMessage, "/tf_static", STATIC_QOS).publish(TFMessage(transforms=transforms))
        tf_publisher, mock_camera = (
            harness.node.create_publisher(TFMessage, "/tf", 10),
            MockCamera(harness, frame=case.frame),
        )
        client, mock_camera.info_frame = (
            harness.node.create_client(ListParameters, "relocalizer/list_parameters"),
            case.info_frame,
        )
        harness.wait_until(lambda: client.service_is_ready() and tf_publisher.get_subscription_count())
        for index, query in enumerate(queries, start=1):
            map_from_base, stamp_seconds = query.truth @ invert_pose(BASE_FROM_OPTICAL), index * PERIOD_SECONDS
            if odom_from_map is not None:
                transform = make_transform_message(
                    "odom", "base_link", odom_from_map @ map_from_base, seconds_to_stamp(stamp_seconds)
                )
                tf_publisher.publish(TFMessage(transforms=[transform]))
                harness.wait_until(client.call_async(ListParameters.Request()).done)
            response = mock_camera.send_and_wait(*make_messages(query, case), stamp_seconds)
            counts[
                response.status.reason
                or ("right" if np.less(response.compute_error(map_from_base), MAX_ERROR).all() else "wrong")
            ] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--step", type=int, default=2, help="use every STEP-th image")
    args = parser.parse_args()
    queries = read_queries(args.queries)[:: args.step]
    up = estimate_up(Map.load(args.map).frame_poses)
    odom_from_map = make_pose(Rotation.align_vectors((0, 0, 1), up)[0].as_matrix(), (0, 0, 0))
    print("| Set-up | With odometry | Without |\n|---|---|---|")
    for case in CASES:
        results = (run_case(args.map, queries, case, odometry) for odometry in (odom_from_map, None))
        cells = (", ".join(f"{count} {name}" for name, count in counts.most_common()) for counts in results)
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
