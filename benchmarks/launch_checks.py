"""Check the launch files with the real `ros2 launch`: failures, includes, respawn, precedence and prerequisites.

Uses the ROS that is sourced. Checks of a consumer that is not installed are skipped.
Run: RELOC_ATRIUM_MAP=out/atrium.reloc scripts/run pytest benchmarks/launch_checks.py
"""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rclpy
import trimesh
from ament_index_python import get_package_share_path
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import LaserScan, NavSatFix
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from launch_process import LaunchProcess
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import compute_pose_error
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import parse_pose
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.launching import nodes
from reloc_node.launching.prerequisites import find_executable
from reloc_sim.robot import Robot
from terrain_scene import DATUM, get_terrain_map, render_terrain_query
from test_node_terrain import OUTSIDE_GEODETIC, deliver_fix, make_fix, send_image

MAP = Path(os.environ.get("RELOC_ATRIUM_MAP", "out/atrium.reloc")).absolute()
LAUNCH_DIRECTORY = get_package_share_path("reloc_node") / "launch"

# Each parent has a process of its own, and afterwards declares arguments with names that ours have too.
PYTHON_PARENT = """
from launch import LaunchDescription, events
from launch.actions import *
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace, SetParameter

def generate_launch_description():
    include = IncludeLaunchDescription("{path}", launch_arguments={arguments}.items())
    return LaunchDescription([
        ExecuteProcess(cmd=["sleep", "600"]),
        {action},
        DeclareLaunchArgument("autostart", default_value="parent"),
        LogInfo(msg=["autostart=", LaunchConfiguration("autostart")]),
    ])
"""
XML_PARENT = """<launch>
  <executable cmd="sleep 600"/>
  <arg name="params_file" default="/parent.yaml"/>
  <group>
    <push_ros_namespace namespace="robot"/>
    <include file="{path}"><arg name="map" value="{map}"/><arg name="params_file" value=""/></include>
  </group>
  <arg name="autostart" default="parent"/>
  <log message="autostart=$(var autostart)"/>
</launch>
"""
YAML_PARENT = """launch:
- executable: {{cmd: sleep 600}}
- include: {{file: "{path}", arg: [{{name: map, value: "{map}"}}]}}
- arg: {{name: autostart, default: parent}}
- log: {{message: "autostart=$(var autostart)"}}
"""
EVENT_ACTION = "EmitEvent(event=events.IncludeLaunchDescription(LaunchDescription([include])))"


@pytest.fixture
def harness():
    assert MAP.is_file(), f"{MAP} is missing; run `make demo`, or set RELOC_ATRIUM_MAP"
    with NodeTestHarness() as harness:
        yield harness


@pytest.fixture
def start_launch(harness):
    """Every launch must end without an exception, and leave no process."""
    launches = []
    with ExitStack() as stack:

        def start(*target, **arguments):
            launches.append(stack.enter_context(LaunchProcess(harness, *target, **arguments)))
            return launches[-1]

        yield start
    for launch in launches:
        print(log := launch.read_log())
        assert (launch.orphan_count, "Caught exception in launch" in log, "failed to terminate" in log) == (
            0,
            False,
            False,
        )
        launch.log_path.unlink()


def write_parent(directory, action="include", file_name="relocalize.launch.py", **arguments):
    """The parent has the same file name as the included file."""
    arguments = {name: str(value) for name, value in arguments.items()}
    text = PYTHON_PARENT.format(path=LAUNCH_DIRECTORY / file_name, arguments=arguments, action=action)
    (path := directory / Path(file_name).name).write_text(text)
    return path


def skip_unless_installed(*specs):
    if missing := [spec.package for spec in specs if not find_executable(spec)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def wait_for_log(harness, launch, text, count=1):
    harness.wait_until(lambda: launch.read_log().count(text) >= count, f"{text!r} in {launch.log_path}")


def wait_for_exit(harness, launch):
    harness.wait_until(lambda: launch.exit_status is not None, f"the end of {launch.log_path}", timeout_seconds=120)
    return launch.exit_status


def wait_until_active(harness, node_name):
    """Repeats the request, because DDS still lists the service of a killed process."""
    client, futures = harness.node.create_client(GetState, f"{node_name}/get_state"), []

    def is_active():
        futures.append(client.call_async(GetState.Request()))
        harness.spin_for(0.5)
        return any(future.done() and future.result().current_state.label == "active" for future in futures)

    harness.wait_until(is_active, f"{node_name} to be active")


def kill_node(launch, node_name, signal_number=signal.SIGKILL):
    (process,) = launch.find_processes(node_name)
    process.send_signal(signal_number)


def read_parameters(harness, node_name, *names):
    values = harness.call_service(GetParameters, f"{node_name}/get_parameters", names=names).values
    return [parameter_value_to_python(value) for value in values]


def assert_parent_survives(harness, launch):
    harness.spin_for(1)
    assert launch.exit_status is None
    assert "sleep" in [process.name() for process in launch.find_processes()]
    assert "autostart=parent" in launch.read_log()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_top_level_launch_exits_with_1_when_a_node_exits(harness, start_launch, signal_number):
    launch = start_launch("reloc_node", "initialpose.launch.py", map=MAP)
    wait_until_active(harness, "relocalizer")
    kill_node(launch, "relocalizer", signal_number)
    assert wait_for_exit(harness, launch) == 1


def test_top_level_launch_by_path_exits_with_1_for_a_damaged_map(harness, start_launch):
    assert wait_for_exit(harness, start_launch(LAUNCH_DIRECTORY / "initialpose.launch.py", map=__file__)) == 1


@pytest.mark.parametrize(
    ("parent", "node_name"),
    [
        ("include", "/relocalizer"),
        ("GroupAction([PushRosNamespace('robot'), include])", "/robot/relocalizer"),
        ("xml", "/robot/relocalizer"),
        ("yaml", "/relocalizer"),
    ],
)
def test_parent_survives_the_exit_of_an_included_node(harness, start_launch, tmp_path, parent, node_name):
    if template := {"xml": XML_PARENT, "yaml": YAML_PARENT}.get(parent):
        path = tmp_path / f"parent.launch.{parent}"
        path.write_text(template.format(path=LAUNCH_DIRECTORY / "relocalize.launch.py", map=MAP))
    else:
        path = write_parent(tmp_path, parent, map=MAP)
    with start_launch(path) as launch:
        wait_until_active(harness, node_name)
        kill_node(launch, "relocalizer")
        wait_for_log(harness, launch, f"[ERROR] [reloc]: {node_name} exited with status -9")
        assert_parent_survives(harness, launch)
    assert launch.exit_status == 1


@pytest.mark.parametrize(
    ("file_name", "arguments", "expected"),
    [
        ("rtabmap.launch.py", {}, "database is not set"),
        ("ekf.launch.py", {"params_file": "/missing.yaml"}, "cannot read params_file"),
        ("relocalize.launch.py", {"namespace": "robot-1"}, "is invalid"),
        (get_package_share_path("reloc_sim") / "launch/render.launch.py", {}, "mesh is not set"),
    ],
)
def test_parent_survives_a_configuration_error(harness, start_launch, tmp_path, file_name, arguments, expected):
    launch = start_launch(write_parent(tmp_path, "include", file_name, **arguments))
    wait_for_log(harness, launch, expected)
    assert_parent_survives(harness, launch)
    assert launch.read_log().count("process started") == 1


@pytest.mark.parametrize("action", ["TimerAction(period=0.2, actions=[include])", EVENT_ACTION])
def test_parent_survives_an_error_in_a_deferred_include(harness, start_launch, tmp_path, action):
    launch = start_launch(write_parent(tmp_path, action, autostart="true"))
    wait_for_log(harness, launch, "map is not set")
    assert_parent_survives(harness, launch)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("ekf", nodes.EKF_MAP),
        ("atrium", nodes.EKF_MAP),
        ("amcl", nodes.AMCL),
        ("slam_toolbox", nodes.SLAM_TOOLBOX),
        ("rtabmap", nodes.RTABMAP),
        ("relocalize", nodes.RVIZ),
    ],
)
def test_launch_names_missing_packages_and_starts_nothing(harness, start_launch, monkeypatch, tmp_path, name, spec):
    monkeypatch.setenv("ROS_DISTRO", "lyrical")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(LAUNCH_DIRECTORY.parents[2]))
    launch = start_launch("reloc_node", f"{name}.launch.py", map=tmp_path / "new.reloc", rviz=True)
    assert wait_for_exit(harness, launch) == 1
    (error,) = [line for line in launch.read_log().splitlines() if "[ERROR]" in line]
    assert f"ros-lyrical-{spec.package.replace('_', '-')}" in error and "ros-lyrical-rviz2" in error
    assert "process started" not in launch.read_log()
    assert list(tmp_path.iterdir()) == []


def test_params_file_reaches_all_nodes_unless_an_argument_overrides_it(harness, start_launch, tmp_path):
    skip_unless_installed(nodes.EKF_MAP)
    (params_file := tmp_path / "user.yaml").write_text(
        f"/ekf_map: {{ros__parameters: {{odom0: /wheels, base_link_frame: base_footprint, map_frame: overridden}}}}\n"
        f"/**: {{ros__parameters: {{map: {MAP}, map_frame: overridden, odom_frame: drift}}}}\n"
    )
    with start_launch("reloc_node", "ekf.launch.py", params_file=params_file, map_frame="site") as launch:
        wait_until_active(harness, "relocalizer")
        expected = ["site", "drift", "base_footprint"]
        for name in ("relocalizer", "ekf_gate"):
            assert read_parameters(harness, name, "map_frame", "odom_frame", "base_frame") == expected
        actual = read_parameters(harness, "ekf_map", "world_frame", "odom_frame", "base_link_frame", "odom0")
        assert actual == [*expected, "/wheels"]
    assert launch.exit_status == 0


def test_included_launch_keeps_the_parents_use_sim_time(harness, start_launch, tmp_path):
    start_launch(write_parent(tmp_path, "GroupAction([SetParameter('use_sim_time', True), include])", map=MAP))
    wait_until_active(harness, "relocalizer")
    assert read_parameters(harness, "relocalizer", "use_sim_time") == [True]


def test_interrupt_during_respawn_delay_ends_the_launch(harness, start_launch):
    with start_launch("reloc_node", "relocalize.launch.py", map=__file__, respawn=True, respawn_delay=600) as launch:
        wait_for_log(harness, launch, "restarting it in 600 s")
    assert launch.exit_status == 0


def test_included_atrium_recovers_after_each_respawn(harness, start_launch, tmp_path):
    skip_unless_installed(nodes.EKF_MAP)
    action = "GroupAction([PushRosNamespace('robot'), include])"
    parent = write_parent(tmp_path, action, "atrium.launch.py", map=MAP, respawn=True, base_frame="base_footprint")
    launch, poses = start_launch(parent), harness.collect_messages(Odometry, "robot/odometry/global")
    harness.wait_until(lambda: poses, "a fused pose")
    for name in ("relocalizer", "ekf_gate", "ekf_map"):
        start_count = launch.read_log().count("process started")
        kill_node(launch, name)
        wait_for_log(harness, launch, "process started", start_count + 1)
        harness.spin_for(0.5)
        poses.clear()
        harness.wait_until(
            lambda: any(compute_position_error(pose) < 0.05 for pose in poses[-1:]), f"a pose after {name}"
        )


def compute_position_error(odometry):
    return compute_pose_error(
        parse_pose(odometry.pose.pose), Robot().compute_pose(stamp_to_seconds(odometry.header.stamp))
    )[0]


def test_initializer_finds_a_stock_rtabmap_topic(harness, start_launch):
    start_launch("reloc_node", "initialpose.launch.py", map=MAP, use_sim_time=True)
    harness.start_node("simulated_robot", use_sim_time=True)
    consumer, poses = rclpy.create_node("rtabmap", namespace="rtabmap", context=harness.node.context), []
    consumer.create_subscription(PoseWithCovarianceStamped, "initialpose", lambda pose: poses.append(pose), 1)
    harness.node.executor.add_node(consumer)
    harness.wait_until(lambda: poses, "/rtabmap/initialpose")
    consumer.destroy_node()
    assert compute_position_error(poses[0]) < 0.1


def start_robot_with_lidar(harness):
    """The lidar has no returns, so a consumer's pose is its initialpose. Returns the growing list of map→odom."""
    harness.start_node("simulated_robot", use_sim_time=True)
    publisher, transforms = harness.node.create_publisher(LaserScan, "scan", 1), []

    def publish_scan(odometry):
        header = Header(stamp=odometry.header.stamp, frame_id="base_link")
        if header.stamp.nanosec % 200_000_000 < 10_000_000:
            geometry = {"angle_min": -1.0, "angle_max": 1.0, "angle_increment": 0.02, "range_max": 10.0}
            publisher.publish(LaserScan(header=header, ranges=[10.0] * 101, **geometry))

    def record_transforms(message):
        transforms.extend(transform for transform in message.transforms if transform.header.frame_id == "map")

    harness.node.create_subscription(Odometry, "odom", publish_scan, 50)
    harness.node.create_subscription(TFMessage, "tf", record_transforms, 100)
    return transforms


@pytest.fixture
def grid(tmp_path):
    skip_unless_installed(nodes.AMCL, nodes.MAP_SERVER)
    (tmp_path / "grid.pgm").write_bytes(b"P5 100 100 255\n" + b"\xff" * 10_000)
    (path := tmp_path / "grid.yaml").write_text(
        "{image: grid.pgm, resolution: 0.5, origin: [-25, -25, 0], negate: 0, occupied_thresh: 0.65, free_thresh: 0.2}"
    )
    return path


def test_respawned_amcl_is_activated_and_seeded(harness, start_launch, grid):
    launch = start_launch("reloc_node", "amcl.launch.py", map=MAP, grid=grid, use_sim_time=True, respawn=True)
    transforms = start_robot_with_lidar(harness)
    harness.wait_until(lambda: transforms, "map→odom")
    for name in ("amcl", "map_server", "amcl", "amcl"):
        kill_node(launch, name)
        harness.spin_for(1)
        wait_until_active(harness, name)
        transforms.clear()
        harness.wait_until(lambda: transforms, f"map→odom after the respawn of {name}")


def test_top_level_launch_exits_with_1_when_activation_fails(harness, start_launch, grid):
    grid.with_suffix(".pgm").unlink()
    launch = start_launch("reloc_node", "amcl.launch.py", map=MAP, grid=grid)
    assert wait_for_exit(harness, launch) == 1
    assert "/map_server failed to configure" in launch.read_log()


def test_respawned_slam_toolbox_is_activated(harness, start_launch, tmp_path):
    skip_unless_installed(nodes.SLAM_TOOLBOX)
    (pose_graph := tmp_path / "empty.posegraph").touch()
    launch = start_launch("reloc_node", "slam_toolbox.launch.py", map=MAP, pose_graph=pose_graph, respawn=True)
    wait_until_active(harness, "slam_toolbox")
    kill_node(launch, "slam_toolbox")
    wait_for_log(harness, launch, "restarting it")
    wait_until_active(harness, "slam_toolbox")


def test_render_launch_writes_views_and_reports_failure(harness, start_launch, tmp_path):
    room = trimesh.creation.box((6, 6, 3)).subdivide_to_size(0.5)
    room.invert()
    room.visual.vertex_colors = np.random.default_rng(0).integers(0, 256, (len(room.vertices), 3), np.uint8)
    room.export(mesh := tmp_path / "room.ply")
    arguments = {"mesh": mesh, "out": tmp_path / "views", "views": 4, "metric": True, "renderer": "embedded"}
    assert wait_for_exit(harness, start_launch("reloc_sim", "render.launch.py", **arguments)) == 0
    assert len(list(tmp_path.glob("views/images/*"))) == 4
    assert (
        wait_for_exit(harness, start_launch("reloc_sim", "render.launch.py", **arguments)) == 1
    )  # `out` is not empty.


def test_map_to_odom_launch_selects_a_floor_and_publishes_the_transform(harness, start_launch):
    other_map = Path(__file__).parents[1] / "tests/format-2.reloc"
    arguments = {"map": f"[{other_map}, {MAP}]", "map_frame": "[cellar, map]", "max_rate": 5, "use_sim_time": True}
    start_launch("reloc_node", "map_to_odom.launch.py", **arguments)
    poses, transforms = (
        harness.collect_messages(PoseWithCovarianceStamped, "reloc/pose"),
        start_robot_with_lidar(harness),
    )
    harness.wait_until(lambda: transforms, "map→odom")
    assert transforms[0].child_frame_id == "odom" and compute_position_error(poses[0]) < 0.1
    assert read_parameters(harness, "relocalizer", "map", "max_rate") == [[str(other_map), str(MAP)], 5.0]


def test_relocalize_launch_takes_a_terrain_map_and_a_gps_topic(harness, start_launch, tmp_path):
    get_terrain_map().save(path := tmp_path / "terrain.reloc")
    start_launch("reloc_node", "relocalize.launch.py", map=path, gps="/receiver/fix")
    mock_camera, fixes = MockCamera(harness), harness.collect_messages(NavSatFix, "reloc/fix")
    publisher, (image, _, pose) = harness.node.create_publisher(NavSatFix, "/receiver/fix", 10), render_terrain_query(1)
    deliver_fix(harness, mock_camera, publisher, make_fix(OUTSIDE_GEODETIC, 100), "outside_terrain")
    deliver_fix(harness, mock_camera, publisher, make_fix(enu_to_geodetic(pose[:3, 3], DATUM), 101), "no_detail")
    assert send_image(mock_camera, image, 101.1).compute_error(pose)[1] < 1
    harness.wait_until(lambda: fixes, "reloc/fix")
    position = geodetic_to_enu([fixes[0].latitude, fixes[0].longitude, fixes[0].altitude], DATUM)
    assert np.linalg.norm(position - pose[:3, 3]) < 100
