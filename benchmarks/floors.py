"""Give the relocalizer three atria as floors, and measure its choice, its changes of floor and its cost.

scripts/run python benchmarks/floors.py

The atria are synthetic. They share their floor plan and coordinates, and differ in textures and furniture. Each
change of floor is a cut between two frames of a 30 Hz video, to the next query of the next atrium's medium flight.
"""

import time
from contextlib import contextmanager
from itertools import count

import cv2
import numpy as np
import psutil
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from common import (
    DEFAULT_EFFORT,
    create_parser,
    get_or_build_map_at_effort,
    get_or_create_atrium,
    print_header,
    print_row,
)
from reloc_core.imaging.images import read_image
from reloc_core.poses import make_pose
from reloc_node.common.messages import make_camera_info_message, make_image_message
from reloc_node.harness.mock_camera import MockCamera, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

FLOOR_COUNT, FRAME_RATE = 3, 30
MAX_CHANGE_FRAME_COUNT, TRACKED_FRAME_COUNT = 30, 3
PAN_DEGREES, PAN_PERIOD_FRAMES = 3.0, 70


class FloorClient:
    """Sends each frame after the response to the last one, so that no frame is dropped on a slow machine."""

    def __init__(self, harness, map_paths):
        frames = [f"floor{index}" for index in range(len(map_paths))]
        process = harness.start_node("relocalizer", map=list(map(str, map_paths)), map_frame=frames)
        self._process, self._camera, self._frame_counter = psutil.Process(process.pid), MockCamera(harness), count(1)
        self.pose_count = self.wrong_floor_count = self.wrong_pose_count = 0

    def read_cpu_seconds(self):
        return sum(self._process.cpu_times()[:2])

    def send_frame(self, floor_index, query, step):
        """Send frame `step` of a video in which the camera of `query` pans. Returns whether it gave a right pose."""
        angle = PAN_DEGREES * np.sin(2 * np.pi * step / PAN_PERIOD_FRAMES)
        rotation, camera = Rotation.from_euler("y", angle, degrees=True).as_matrix(), query.camera
        homography = camera.matrix @ rotation.T @ np.linalg.inv(camera.matrix)
        image = cv2.warpPerspective(read_image(query.path), homography, camera.size)
        messages = make_image_message(image, Header()), make_camera_info_message(camera, Header())
        response = self._camera.send_and_wait(*messages, next(self._frame_counter) / FRAME_RATE, retry_seconds=60)
        if not response.pose:
            return False
        is_right_floor = response.pose.header.frame_id == response.status.map_frame == f"floor{floor_index}"
        is_wrong = response.is_wrong(query.truth @ make_pose(rotation, np.zeros(3)))
        self.pose_count += 1
        self.wrong_floor_count += not is_right_floor
        self.wrong_pose_count += is_wrong
        return is_right_floor and not is_wrong


@contextmanager
def start_client(map_paths):
    with NodeTestHarness() as harness:
        yield FloorClient(harness, map_paths)


def measure_change(client, floor_index, query):
    """The frames, the node's CPU seconds and the seconds up to the first pose; infinite if there is none."""
    start_time, start_cpu_seconds = time.monotonic(), client.read_cpu_seconds()
    for step in range(MAX_CHANGE_FRAME_COUNT):
        if client.send_frame(floor_index, query, step):
            seconds = max(time.monotonic() - start_time, step / FRAME_RATE)
            cost = step + 1, client.read_cpu_seconds() - start_cpu_seconds, seconds
            for tracked_step in range(step + 1, step + 1 + TRACKED_FRAME_COUNT):
                client.send_frame(floor_index, query, tracked_step)
            return cost
    return (np.inf,) * 3


def measure_tracking(client, query, frame_count):
    """The node's CPU milliseconds for each frame. The robot does not advance, so the other floors are checked too."""
    measure_change(client, 0, query)
    start_cpu_seconds = client.read_cpu_seconds()
    for step in range(frame_count):
        client.send_frame(0, query, TRACKED_FRAME_COUNT + 1 + step)
    return 1000 * (client.read_cpu_seconds() - start_cpu_seconds) / frame_count


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--effort", default=DEFAULT_EFFORT, help="of the maps")
    parser.add_argument("--queries", type=int, default=100, help="of each floor; each is one change of floor")
    parser.add_argument("--frames", type=int, default=300, help="for the cost of tracking")
    args = parser.parse_args()
    directories = [get_or_create_atrium(args.work, seed) for seed in range(FLOOR_COUNT)]
    map_paths = [
        get_or_build_map_at_effort(args.work, each.name, each / "capture", args.effort) for each in directories
    ]
    rows = list(zip(*(read_queries(directory / "medium")[: args.queries] for directory in directories)))
    with start_client(map_paths[:1]) as client:
        one_map_ms = measure_tracking(client, rows[0][0], args.frames)
    with start_client(map_paths) as client:
        all_maps_ms = measure_tracking(client, rows[0][0], args.frames)
        costs = np.array([measure_change(client, index, row[index]) for row in rows for index in (1, 2, 0)])

    print_header("Figure", "Measured")
    print_row(
        "Poses; on a wrong floor; wrong", f"{client.pose_count}; {client.wrong_floor_count}; {client.wrong_pose_count}"
    )
    change_count, costs = len(costs), costs[np.isfinite(costs[:, 0])]
    print_row("Changes of floor; with a pose; within 1 s", f"{change_count}; {len(costs)}; {sum(costs[:, 2] <= 1)}")
    for name, values in zip(("Frames", "CPU seconds", "Seconds"), costs.T):
        percentiles = np.percentile(values, [50, 95, 100], method="nearest")
        print_row(f"{name} for a change: median, 95%, maximum", ", ".join(f"{value:.3g}" for value in percentiles))
    print_row("CPU for a tracked frame: one map, three", f"{one_map_ms:.1f} ms, {all_maps_ms:.1f} ms")


if __name__ == "__main__":
    main()
