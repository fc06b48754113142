"""Send the relocalizer a long image stream with injected camera faults, as fast as it responds.

scripts/run python benchmarks/soak.py MAP QUERY_DIRECTORY [--frames 50000]

The map must be metric, because the camera is on a moving mount. Fails if the node exits, publishes a wrong pose or
a pose for a corrupt frame, does not report a stopped camera, or if its memory or latency increases.
"""

import argparse
import copy
import time
from collections import Counter, deque
from pathlib import Path

import cv2
import numpy as np
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from node import compute_ping_pong_index, print_row
from reloc_core.image_messages import decode_image_message
from reloc_core.poses import invert_pose, make_look_at_pose
from reloc_node.common.messages import make_transform_message, seconds_to_stamp, to_byte_array
from reloc_node.harness.mock_camera import MockCamera, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

SEGMENT_COUNT = 10
FAULT_PROBABILITY = 0.03
WIDTHS = [320] * 8 + [480, 640]  # cycled, one every FRAMES_PER_WIDTH frames
FRAMES_PER_WIDTH, STAMP_LOOP_FRAMES = 100, 900  # frames between changes of resolution, and until the stamps loop
CAMERA_STOP_COUNT = 2
RESPONSE_TIMEOUT_SECONDS = 5.0  # after which a frame counts as skipped
MAX_MEMORY_RATIO, MAX_LATENCY_RATIO = 1.05, 1.25


def replace_fields(message, **fields):
    message = copy.copy(message)
    for name, value in fields.items():
        setattr(message, name, value)
    return message


def encode_jpeg(image):
    return CompressedImage(format="jpeg", data=to_byte_array(cv2.imencode(".jpg", decode_image_message(image))[1]))


def make_random_bytes(rng, byte_count):
    return to_byte_array(rng.integers(256, size=byte_count, dtype=np.uint8))


FAULT_INJECTORS = {
    "empty": lambda image, info, rng: (Image(), info),
    "truncated": lambda image, info, rng: (
        replace_fields(image, data=image.data[: rng.integers(len(image.data))]),
        info,
    ),
    "unknown encoding": lambda image, info, rng: (replace_fields(image, encoding="h264"), info),
    "corrupt JPEG": lambda image, info, rng: (
        CompressedImage(data=encode_jpeg(image).data[:100] + make_random_bytes(rng, 999)),
        info,
    ),
    "noise": lambda image, info, rng: (replace_fields(image, data=make_random_bytes(rng, len(image.data))), info),
    "all-zero CameraInfo": lambda image, info, rng: (image, CameraInfo()),
}


def compute_mount(stamp_seconds):
    """base_from_camera of a camera that pans."""
    return make_look_at_pose((0.2, 0, 0.1), (1.2, np.sin(stamp_seconds) / 2, 0.1), (0, 0, 1))


def stop_camera(harness, mock_camera):
    mock_camera.destroy_publishers()
    diagnostics = []
    subscription = harness.node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda message: diagnostics.append(message), 1
    )
    harness.wait_until(
        lambda: diagnostics and "no_images" in diagnostics[-1].status[-1].message, "no_images on /diagnostics"
    )
    harness.node.destroy_subscription(subscription)
    mock_camera.create_publishers()


def generate_frames(queries, frame_count, rng):
    """Yield each frame's stamp, messages, true camera pose and fault."""
    messages = {}
    for step in range(frame_count):
        if step % FRAMES_PER_WIDTH == 0:
            width = WIDTHS[step // FRAMES_PER_WIDTH % len(WIDTHS)]
        query = queries[index := compute_ping_pong_index(len(queries), step)]
        if (index, width) not in messages:
            messages[index, width] = query.make_messages(query.camera.scale_intrinsics(width / query.camera.width))
        (image, info), fault = messages[index, width], None
        if (random_value := rng.random()) < FAULT_PROBABILITY:
            image, info = FAULT_INJECTORS[fault := rng.choice(list(FAULT_INJECTORS))](image, info, rng)
        elif random_value < 2 * FAULT_PROBABILITY:
            image = encode_jpeg(image)
        yield 1000 + step % STAMP_LOOP_FRAMES / 30, image, info, query.truth, fault


def stream_frames(harness, queries, frame_count):
    """Yield each frame's response, true base pose and fault. One frame is queued while the node locates another."""
    tf_publisher, mock_camera = harness.node.create_publisher(TFMessage, "/tf", 100), MockCamera(harness)
    harness.wait_for_discovery(tf_publisher)
    stop_steps, pending = (
        {frame_count * (stop_index + 1) // (CAMERA_STOP_COUNT + 1) for stop_index in range(CAMERA_STOP_COUNT)},
        deque(),
    )

    def is_oldest_finished():
        response, newest = pending[0][0], pending[-1][0]
        is_skipped = response.status is None and (
            newest.status or time.monotonic() > response.send_time + RESPONSE_TIMEOUT_SECONDS
        )
        return response.is_complete or is_skipped

    for step, (stamp_seconds, image, info, truth, fault) in enumerate(
        generate_frames(queries, frame_count, np.random.default_rng(0)), 1
    ):
        mount = compute_mount(stamp_seconds)
        tf_publisher.publish(
            TFMessage(
                transforms=[
                    make_transform_message("base_link", mock_camera.frame, mount, seconds_to_stamp(stamp_seconds))
                ]
            )
        )
        pending.append((mock_camera.send_image(image, info, stamp_seconds), truth @ invert_pose(mount), fault))
        while len(pending) > (0 if step in (*stop_steps, frame_count) else 1):
            harness.wait_until(is_oldest_finished, "the node's response")
            yield pending.popleft()
        if step in stop_steps:
            stop_camera(harness, mock_camera)


def run_soak_test(args):
    outcome_counts, segments, latencies = Counter(), [], []
    print_row(["Frames", "Memory", "Median latency", "p99"])
    print_row(["---"] * 4)
    with NodeTestHarness() as harness:
        process = harness.start_node("relocalizer", map=args.map, base_frame="base_link")
        for step, (response, truth, fault) in enumerate(
            stream_frames(harness, read_queries(args.queries), args.frames), 1
        ):
            if response.status is None:
                outcome_counts["skipped"] += 1
            else:
                is_wrong = response.is_wrong(truth) or (fault and response.pose)
                outcome_counts["wrong" if is_wrong else response.status.reason or "ok"] += 1
                latencies.append(response.status.latency_ms)
            if step * SEGMENT_COUNT // args.frames > len(segments):
                segments.append(
                    [psutil.Process(process.pid).memory_info().rss / 1e6, *np.percentile(latencies, [50, 99])]
                )
                print_row([step, *(f"{value:.1f} {unit}" for value, unit in zip(segments[-1], ("MB", "ms", "ms")))])
                latencies.clear()
        exit_status = harness.stop_node(process)
    print("\n" + ", ".join(f"{name}: {count}" for name, count in outcome_counts.most_common()))
    # The first segment is the warm-up.
    memory_ratio, latency_ratio, _ = np.median(segments[-3:], axis=0) / np.median(segments[1:4], axis=0)
    return {
        "no wrong pose": not outcome_counts["wrong"],
        "no internal error": not outcome_counts["internal_error"],
        "most frames located": outcome_counts["ok"] > args.frames / 2,
        f"stable memory (×{memory_ratio:.3f})": memory_ratio < MAX_MEMORY_RATIO,
        f"stable latency (×{latency_ratio:.2f})": latency_ratio < MAX_LATENCY_RATIO,
        "exit status 0": exit_status == 0,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("queries", type=Path, help="a directory with images/, camera.yaml and truth.txt")
    parser.add_argument("--frames", type=int, default=50_000)
    args, start_time = parser.parse_args(), time.monotonic()
    checks = run_soak_test(args)
    for name, passed in checks.items():
        print(f"{'passed' if passed else 'FAILED'}: {name}")
    print(f"{args.frames} frames in {time.monotonic() - start_time:.0f} s")
    return not all(checks.values())


if __name__ == "__main__":
    raise SystemExit(main())
