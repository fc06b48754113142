"""The launch files' logic, which needs no `launch`: precedence, agreement between nodes, and prerequisites."""

import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import rclpy
import yaml
from lifecycle_msgs.srv import GetState
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from reloc_core.errors import RelocError
from reloc_node.demo import installation
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.launching import ConfigurationError
from reloc_node.launching.activation import activate_node
from reloc_node.launching.configuration import Configuration, get_defaults, join_namespaces
from reloc_node.launching.nodes import (
    AMCL,
    ATRIUM_MAP,
    BROADCASTING_RELOCALIZER,
    EKF_GATE,
    EKF_MAP,
    INITIALIZER,
    MAP_SERVER,
    RELOCALIZER,
    RTABMAP,
    RVIZ,
    SIMULATED_ROBOT,
    SLAM_TOOLBOX,
)
from reloc_node.launching.parameter_files import read_node_parameters
from reloc_node.launching.prerequisites import check_executables, check_prerequisites

EKF_NODES = [RELOCALIZER, EKF_MAP, EKF_GATE, RVIZ]
AMCL_NODES = [RELOCALIZER, INITIALIZER, MAP_SERVER, AMCL]
ALL_NODES = [*EKF_NODES, *AMCL_NODES[1:], SLAM_TOOLBOX, RTABMAP]


@pytest.fixture
def configure(tmp_path):
    """`sections` is params_file's text, or a mapping from node name pattern to parameters."""

    def create_configuration(nodes, sections=None, default_overrides=None, parent_namespace="", **given):
        if isinstance(sections, dict):
            sections = yaml.safe_dump({key: {"ros__parameters": value} for key, value in sections.items()})
        if sections is not None:
            (path := tmp_path / "user.yaml").write_text(sections)
            given["params_file"] = str(path)
        return Configuration(nodes, get_defaults(nodes, default_overrides or {}), given, parent_namespace)

    return create_configuration


@pytest.fixture
def read_parameters(tmp_path):
    def read_effective_parameters(configuration, node):
        paths = configuration.write_parameter_files(node, tmp_path)
        name = configuration.get_node_name(node)
        return {key: value for path in paths for key, value in read_node_parameters(path, name).items()}

    return read_effective_parameters


@pytest.mark.parametrize(
    ("node", "parameter", "argument", "default", "file_value", "argument_value"),
    [
        (RELOCALIZER, "map", "map", None, "/a.reloc", "/b.reloc"),
        (RELOCALIZER, "map_frame", "map_frame", "map", "site", "world"),
        (RELOCALIZER, "odom_frame", "odom_frame", "odom", "wheels", "vio"),
        (RELOCALIZER, "max_rate", "max_rate", 0, 5, 2.5),
        (RELOCALIZER, "refused_directory", "refused_directory", "", "/a", "/b"),
        (RELOCALIZER, "autostart", "autostart", True, False, True),
        (RELOCALIZER, "use_sim_time", "use_sim_time", None, True, False),
        (INITIALIZER, "base_frame", "base_frame", "base_link", "base_footprint", "chassis"),
        (EKF_MAP, "odom0", "odom", "odom", "/wheel/odom", "/vio/odom"),
        (EKF_MAP, "two_d_mode", "two_d_mode", True, False, True),
        (AMCL, "scan_topic", "scan", "scan", "/front/scan", "/rear/scan"),
        (MAP_SERVER, "yaml_filename", "grid", None, "/a.yaml", "/b.yaml"),
        (SLAM_TOOLBOX, "map_file_name", "pose_graph", None, "/a", "/b"),
        (RTABMAP, "database_path", "database", None, "/a.db", "/b.db"),
    ],
)
def test_configuration_ranks_default_below_params_file_below_argument(
    configure, read_parameters, node, parameter, argument, default, file_value, argument_value
):
    sections = {f"/**/{node.name}": {parameter: file_value}}
    configurations = [
        configure(ALL_NODES),
        configure(ALL_NODES, sections, **{argument: ""}),
        configure(ALL_NODES, sections, **{argument: str(argument_value)}),
    ]
    actual = [read_parameters(configuration, node).get(parameter) for configuration in configurations]
    assert actual == [default, file_value, argument_value]


def test_configuration_gives_one_nodes_frames_and_clock_to_all(configure, read_parameters):
    sections = {"amcl": {"base_frame_id": "base_footprint", "global_frame_id": "site", "use_sim_time": True}}
    configuration = configure(ALL_NODES, sections, rviz="true")
    expected = {"base_frame": "base_footprint", "map_frame": "site", "odom_frame": "odom", "use_sim_time": True}
    for node in (RELOCALIZER, INITIALIZER, EKF_GATE, SLAM_TOOLBOX):
        assert read_parameters(configuration, node).items() >= expected.items()
    expected = {"base_link_frame": "base_footprint", "map_frame": "site", "world_frame": "site"}
    assert read_parameters(configuration, EKF_MAP).items() >= expected.items()
    assert configuration.get_command_arguments(RVIZ)[-2:] == ["-f", "site"]


def test_configuration_gives_floors_to_relocalizer_and_one_frame_to_other_nodes(configure, read_parameters):
    nodes, maps = [BROADCASTING_RELOCALIZER, RVIZ], ["/a.reloc", "/b c.reloc"]
    for configuration in (
        configure(nodes, {"relocalizer": {"map": maps, "map_frame": ["y", "n"]}}, rviz="true"),
        configure(nodes, map="[/a.reloc, /b c.reloc]", map_frame="[y, n]", rviz="true"),
    ):
        expected = {"map": maps, "map_frame": ["y", "n"], "publish_map_to_odom": True, "base_frame": "base_link"}
        assert read_parameters(configuration, BROADCASTING_RELOCALIZER).items() >= expected.items()
        assert configuration.get_command_arguments(RVIZ)[-2:] == ["-f", "y"]
        with pytest.raises(ConfigurationError, match=r"/a\.reloc is not a file.*/b c\.reloc is not a file"):
            check_prerequisites(configuration)
    configuration = configure(EKF_NODES, {"relocalizer": {"map_frame": ["hall"] * 2}, "ekf_map": {"map_frame": "hall"}})
    assert [read_parameters(configuration, node)["map_frame"] for node in EKF_NODES[:2]] == [["hall"] * 2, "hall"]
    assert not read_parameters(configuration, RELOCALIZER)["publish_map_to_odom"]
    with pytest.raises(ConfigurationError, match="ekf_map works in one frame"):
        configure(EKF_NODES, map_frame="[first, second]")
    with pytest.raises(ConfigurationError, match="must be distinct"):
        configure(nodes, map_frame="[first, odom]")


def test_configuration_keeps_autostart_per_node(configure):
    configuration = configure(ALL_NODES, {"relocalizer": {"autostart": False}})
    assert [configuration.is_autostarted(node) for node in (RELOCALIZER, SLAM_TOOLBOX)] == [False, True]


def test_configuration_leaves_base_frame_unset_for_the_relocalizer_alone(configure, read_parameters):
    assert "base_frame" not in read_parameters(configure([RELOCALIZER], None, {"base_frame": None}), RELOCALIZER)


def test_configuration_derives_camera_info_and_atrium_map(configure):
    configuration = configure([ATRIUM_MAP, SIMULATED_ROBOT], {"/**": {"seed": 3}}, image="/front/image_raw/compressed")
    assert ("camera_info", "/front/camera_info") in configuration.get_remappings(SIMULATED_ROBOT)
    assert configuration.get_command_arguments(ATRIUM_MAP) == [f"--map={Path.cwd()}/out/atrium3.reloc", "--seed=3"]


@pytest.mark.parametrize(
    ("sections", "given", "expected_message"),
    [
        (
            {"relocalizer": {"base_frame": "a"}, "ekf_map": {"base_link_frame": "b"}},
            {},
            "base_frame of relocalizer is 'a', base_link_frame of ekf_map is 'b'; make them equal",
        ),
        ({"relocalizer": {"base_frame": ""}}, {}, "distinct and not empty"),
        ({"ekf_map": {"world_frame": "odom"}}, {}, "map_frame is 'odom', odom_frame is 'odom'"),
        ({"ekf_gate": {"base_frame": ["a"]}}, {}, "base_frame of ekf_gate in params_file must be a string"),
        ("relocalizer:\n  base_frame: a\n", {}, "user.yaml is not a valid parameter file.*line 2"),
        ("relocalizer: [\n", {}, "user.yaml is not a valid parameter file"),
        (None, {"params_file": "/missing.yaml"}, "cannot read params_file /missing.yaml"),
        (None, {"autostart": "maybe"}, "autostart must be true or false, not 'maybe'"),
        (None, {"respawn_delay": "nan"}, "respawn_delay must be a number of seconds"),
        (None, {"namespace": "robot-1"}, "namespace '/robot-1' is invalid"),
    ],
)
def test_configuration_rejects_invalid_input_in_one_line(configure, sections, given, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message) as error:
        configure(EKF_NODES, sections, **given)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("parent", "namespace", "expected"),
    [("", "", "/"), ("", "a", "/a"), ("/a", "", "/a"), ("/a", "b", "/a/b"), ("/a", "/b", "/b"), ("/a", "a", "/a")],
)
def test_join_namespaces_returns_absolute_namespace(parent, namespace, expected):
    assert join_namespaces(parent, namespace) == expected


def test_check_prerequisites_lists_all_problems_in_one_message(configure, monkeypatch, tmp_path):
    monkeypatch.setenv("ROS_DISTRO", "lyrical")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    with pytest.raises(ConfigurationError) as error:
        check_prerequisites(configure(ALL_NODES, rviz="true", map="/missing.reloc", pose_graph="/missing"))
    packages = "robot-localization rviz2 nav2-map-server nav2-amcl slam-toolbox rtabmap-slam"
    for expected in [
        "sudo apt install " + " ".join(f"ros-lyrical-{package}" for package in packages.split()),
        "reloc_node/relocalizer",
        "map /missing.reloc is not a file",
        "grid is not set",
        "pose_graph /missing.posegraph is not a file",
    ]:
        assert expected in str(error.value)


def test_check_prerequisites_requires_map_only_with_autostart(configure):
    check_prerequisites(configure([RELOCALIZER, INITIALIZER, RVIZ], autostart="false"))
    with pytest.raises(ConfigurationError, match=r"^map is not set"):
        check_prerequisites(configure([RELOCALIZER, INITIALIZER, RVIZ]))


def test_check_executables_reports_script_without_interpreter(monkeypatch, tmp_path):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    for path in ("share/ament_index/resource_index/packages/reloc_node", "lib/reloc_node/relocalizer"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch(0o755)
    (script := tmp_path / path).write_text(f"#!{sys.executable}\n")
    assert check_executables([RELOCALIZER]) == []
    script.write_text(f"#!{tmp_path}/deleted/python\n")
    assert "rebuild reloc" in check_executables([RELOCALIZER])[0]


def test_check_prerequisites_reports_missing_gazebo_with_missing_package(configure, monkeypatch, tmp_path):
    monkeypatch.setenv("RELOC_GAZEBO", str(tmp_path))
    nodes = [ATRIUM_MAP, SIMULATED_ROBOT, replace(EKF_MAP, package="not_installed")]
    with pytest.raises(ConfigurationError, match=r"-not-installed`.*contains no Gazebo"):
        check_prerequisites(configure(nodes, renderer="gazebo", map=__file__))


def test_check_installation_names_missing_modules(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "moderngl", None)
    with pytest.raises(RelocError, match="modules: moderngl, torch; run `make setup`"):
        installation.check_installation("embedded", needs_build=True)


def test_check_installation_covers_the_mapping_extra():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = {*extras["mapping"], *extras["instant"]} - {"reloc[instant]"}
    modules = {re.split(r"-cpu|[>=<]", requirement)[0].replace("-", "_") for requirement in requirements}
    assert {*installation.RENDERING_MODULES, *installation.BUILD_MODULES} == modules - {"huggingface_hub"}


# Duplicate keys, nested namespaces, and a section with the node's name before a wildcard that also matches.
USER_FILE = """
/robot/relocalizer: {ros__parameters: {map_frame: overridden, max_repeats: 7}}
/**: {ros__parameters: {map_frame: overridden, base_frame: "y"}}
robot:
  relocalizer: {ros__parameters: {track: false}}
/*/relocalizer: {ros__parameters: {autostart: false}}
/**: {ros__parameters: {odom_frame: wheels}}
/other/relocalizer: {ros__parameters: {base_frame: unused}}
relocalizer: {ros__parameters: {base_frame: unused}}
"""


@pytest.fixture(scope="module")
def harness():
    with NodeTestHarness() as harness:
        yield harness


def test_installed_nodes_receive_the_resolved_parameters(configure, harness, tmp_path):
    configuration = configure([RELOCALIZER, EKF_GATE], USER_FILE, parent_namespace="/robot", map_frame="site")
    for node in configuration.nodes:
        paths = configuration.write_parameter_files(node, tmp_path)
        harness.start_node(
            node.executable, "-r", "__ns:=/robot", *(item for path in paths for item in ("--params-file", path))
        )
    frames = {"map_frame": "site", "odom_frame": "wheels", "base_frame": "y"}
    for name, expected in [("relocalizer", frames | {"max_repeats": 7, "track": False}), ("ekf_gate", frames)]:
        assert read_live_parameters(harness, name, expected) == expected


def read_live_parameters(harness, node_name, names):
    values = harness.call_service(GetParameters, f"/robot/{node_name}/get_parameters", names=list(names)).values
    return dict(zip(names, map(parameter_value_to_python, values)))


def test_activation_reports_failure_and_then_activates(harness, small_map, monkeypatch):
    process = harness.start_node("relocalizer", autostart=False)
    monkeypatch.setenv("ROS_DOMAIN_ID", str(harness.node.context.get_domain_id()))
    command = [sys.executable, "-m", "reloc_node.launching.activation", "/relocalizer", str(process.pid)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (1, "/relocalizer failed to configure; see its log\n")
    assert harness.set_parameter("relocalizer", "map", str(small_map)).successful
    subprocess.run(command, check=True, timeout=60)
    assert harness.call_service(GetState, "relocalizer/get_state").current_state.label == "active"


def test_activation_ends_when_its_target_has_exited(harness):
    with subprocess.Popen(["true"]) as process:
        pass
    node = rclpy.create_node("activation", context=harness.node.context)
    assert activate_node(node, "/exited", process.pid) is None
    node.destroy_node()
