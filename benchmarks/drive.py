"""Drive the simulated robot through the atrium with `ros2 launch` and robot_localization, and score the result.

Uses the ROS that is sourced. The exit status is 0 if every target is met.
"""

import argparse
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from reloc_msgs.msg import Status
from scipy.special import chdtri
from std_srvs.srv import Trigger

from launch_process import LaunchProcess
from reloc_core.errors import RelocError
from reloc_core.poses import compute_pose_error, invert_pose
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import parse_estimate, parse_pose
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_sim.renderers import RENDERERS
from reloc_sim.robot import CYCLE_SECONDS, KIDNAP_TIME_SECONDS, OCCLUSION_INTERVAL_SECONDS, STOP_INTERVAL_SECONDS, Robot

SUBSCRIBE_TIME_SECONDS = 5.0  # to initialpose
REQUEST_TIMES_SECONDS = 10.0, 15.0, 31.0, 39.0, 55.0  # of reloc/initialize, all at full speed
MAX_RECOVERY_SECONDS, MAX_RECOVERED_ERROR_METERS = 2.0, 0.10  # after the kidnap
STARTUP_SECONDS = 1.0  # seconds of start-up after the filter's first output
compute_true_pose = Robot().compute_pose


@dataclass
class Recording:
    odometry: list
    fused: list
    statuses: list
    resets: list
    poses: list  # these two hold (time of arrival, message)
    initial_poses: list


def get_stamp_seconds(message):
    return stamp_to_seconds(message.header.stamp)


def record_drive(harness, launch):
    odometry, poses, initial_poses = harness.collect_messages(Odometry, "odom"), [], []

    def get_time_seconds():
        return get_stamp_seconds(odometry[-1]) if odometry else 0.0

    def collect_with_arrival_time(topic, messages):
        harness.node.create_subscription(
            PoseWithCovarianceStamped, topic, lambda m: messages.append((get_time_seconds(), m)), 100
        )

    def wait_until(time):
        while get_time_seconds() < time:
            before = get_time_seconds()
            # Before the first message, the launch may be building the map.
            harness.spin_for(60, lambda: get_time_seconds() > before or launch.exit_status is not None)  # noqa: B023
            if launch.exit_status is not None or 0 < before == get_time_seconds():
                raise RelocError(f"the drive ended at {get_time_seconds():.1f} s")

    topics = [(Odometry, "odometry/global"), (Status, "reloc/status"), (PoseWithCovarianceStamped, "ekf_map/set_pose")]
    recording = Recording(odometry, *(harness.collect_messages(*topic) for topic in topics), poses, initial_poses)
    collect_with_arrival_time("reloc/pose", poses)
    wait_until(SUBSCRIBE_TIME_SECONDS)
    collect_with_arrival_time("initialpose", initial_poses)
    for time in REQUEST_TIMES_SECONDS:
        wait_until(time)
        if not (response := harness.call_service(Trigger, "reloc/initialize")).success:
            print(f"reloc/initialize failed at {time:g} s: {response.message}", file=sys.stderr)
    wait_until(CYCLE_SECONDS)
    return recording


def compute_odometry_drift(odometry):
    """The furthest that odometry alone strays, given the true first pose and spared the kidnap."""
    truth, max_error = parse_pose(odometry[0].pose.pose), 0.0
    for before, after in pairwise(odometry):
        if (
            get_stamp_seconds(before) <= KIDNAP_TIME_SECONDS + 1e-6
            and get_stamp_seconds(after) >= KIDNAP_TIME_SECONDS - 1e-6
        ):
            truth = truth @ invert_pose(parse_pose(before.pose.pose)) @ parse_pose(after.pose.pose)
        else:
            truth = (
                truth
                @ invert_pose(compute_true_pose(get_stamp_seconds(before)))
                @ compute_true_pose(get_stamp_seconds(after))
            )
        max_error = max(max_error, compute_pose_error(parse_pose(after.pose.pose), truth)[0])
    return max_error


def compute_fusion_metrics(recording):
    if not recording.fused:
        raise RelocError("the filter published nothing: the robot was never located")
    times = np.array([get_stamp_seconds(message) for message in recording.fused])
    poses, covariances = map(np.array, zip(*map(parse_estimate, recording.fused)))
    errors = poses[:, :2, 3] - [compute_true_pose(time)[:2, 3] for time in times]
    position_errors = np.linalg.norm(errors, axis=1)
    inside_mask = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(covariances[:, :2, :2]), errors) <= chdtri(2, 0.05)

    def select_interval(start, end):
        return (start <= times) & (times < end)

    located_mask = select_interval(times[0] + STARTUP_SECONDS, CYCLE_SECONDS) & ~select_interval(
        KIDNAP_TIME_SECONDS, KIDNAP_TIME_SECONDS + MAX_RECOVERY_SECONDS
    )
    occluded_mask = select_interval(*OCCLUSION_INTERVAL_SECONDS)
    # The robot drives at full speed through the kidnap, so it drives on at time KIDNAP_TIME_SECONDS.
    lost_times = times[
        select_interval(KIDNAP_TIME_SECONDS, OCCLUSION_INTERVAL_SECONDS[0])
        & (position_errors > MAX_RECOVERED_ERROR_METERS)
    ]
    jumps = np.linalg.norm(np.diff(errors[occluded_mask], axis=0), axis=1)
    return [
        ("Odometry alone drifts by", compute_odometry_drift(recording.odometry), "m", ">", 1),
        ("First fused pose after", times[0], "s", "≤", SUBSCRIBE_TIME_SECONDS),
        (
            "Fused position error, RMS",
            100 * np.sqrt(np.mean(position_errors[located_mask & ~occluded_mask] ** 2)),
            "cm",
            "≤",
            5,
        ),
        (
            "Back within 10 cm after the kidnap",
            lost_times.max(initial=KIDNAP_TIME_SECONDS) - KIDNAP_TIME_SECONDS,
            "s",
            "≤",
            MAX_RECOVERY_SECONDS,
        ),
        ("Largest jump while the lens is covered", 100 * jumps.max(), "cm", "≤", 2),
        ("Truth inside the filter's 95% ellipse", 100 * inside_mask[located_mask].mean(), "%", "≥", 90),
        (
            "The same while standing still",
            100 * inside_mask[select_interval(*STOP_INTERVAL_SECONDS)].mean(),
            "%",
            None,
            None,
        ),
        ("The same while the lens is covered", 100 * inside_mask[occluded_mask].mean(), "%", None, None),
        ("Error when the lens is uncovered", 100 * position_errors[occluded_mask][-1], "cm", None, None),
        ("Resets of the filter", len(recording.resets), "", None, None),
    ]


def compute_camera_metrics(recording):
    accepted_mask = [
        status.ok
        for status in recording.statuses
        if not OCCLUSION_INTERVAL_SECONDS[0] <= get_stamp_seconds(status) < OCCLUSION_INTERVAL_SECONDS[1]
    ]
    position_errors = [
        compute_pose_error(parse_pose(message.pose.pose), compute_true_pose(get_stamp_seconds(message)))[0]
        for _, message in recording.poses
    ]
    latencies = [arrival - get_stamp_seconds(message) for arrival, message in recording.poses]
    return [
        ("Uncovered frames with a pose", 100 * np.mean(accepted_mask), "%", None, None),
        ("Their position error, RMS", 100 * np.sqrt(np.mean(np.square(position_errors))), "cm", None, None),
        ("Their median age on arrival", 1000 * np.median(latencies), "ms", None, None),
    ]


def compute_initial_pose_metrics(recording):
    errors = [
        compute_pose_error(parse_pose(message.pose.pose), compute_true_pose(arrival))
        for arrival, message in recording.initial_poses
    ]
    meters, degrees = np.max(errors or [(np.inf, np.inf)], axis=0)
    return [
        (
            f"initialpose messages, for {len(REQUEST_TIMES_SECONDS)} requests",
            len(errors),
            "",
            "=",
            len(REQUEST_TIMES_SECONDS) + 1,
        ),
        ("Their worst error on arrival, at 1 m/s", 100 * meters, "cm", "≤", 10),
        ("Their worst angle on arrival", degrees, "°", "≤", 3),
    ]


def print_report(metrics):
    """Prints a Markdown table, and says whether every target is met."""
    comparisons = {">": np.greater, "≥": np.greater_equal, "≤": np.less_equal, "=": np.equal}
    passed_flags = [
        relation is None or comparisons[relation](value, target) for _, value, _, relation, target in metrics
    ]
    print("| Figure | Measured | Target | |\n|---|---|---|---|")
    for (name, value, unit, relation, target), met in zip(metrics, passed_flags):
        goal = f"{relation} {target:g} {unit} | {'pass' if met else 'FAIL'}" if relation else " | "
        print(f"| {name} | {value:.3g} {unit} | {goal} |")
    return all(passed_flags)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--map", type=Path, help="the atrium's map (default: the launch file's, built if missing)")
    parser.add_argument("--seed", type=int, default=0, help="which atrium")
    parser.add_argument("--renderer", choices=RENDERERS, default="embedded")
    args = parser.parse_args()
    arguments = {name: value for name, value in vars(args).items() if value is not None}
    with NodeTestHarness() as harness, LaunchProcess(harness, "reloc_node", "atrium.launch.py", **arguments) as launch:
        print(
            f"Driving for {CYCLE_SECONDS:.0f} s of simulated time; the nodes write to {launch.log_path}",
            file=sys.stderr,
        )
        recording = record_drive(harness, launch)
    error_texts = ["process has died", "failed to terminate", "Caught exception", "Traceback"]
    unclean_count = sum(map(launch.read_log().count, error_texts)) + bool(launch.exit_status)
    shutdown_metrics = [
        ("Processes left after Ctrl-C", launch.orphan_count, "", "=", 0),
        ("Unclean exits", unclean_count, "", "=", 0),
    ]
    return not print_report(
        [
            *compute_fusion_metrics(recording),
            *compute_camera_metrics(recording),
            *compute_initial_pose_metrics(recording),
            *shutdown_metrics,
        ]
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RelocError as error:
        sys.exit(f"drive: {error}")
