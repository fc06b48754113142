"""The choice among floors. The second floor is a copy of half of the first, in another frame."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from reloc_msgs.srv import Localize
from std_msgs.msg import Header

from reloc_cli.cli import main
from reloc_core import Localizer, Map, RelocError
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity, compute_pose_error
from reloc_core.submaps.search import FAST_GENERATORS
from reloc_node.common.messages import make_camera_info_message, make_image_message
from reloc_node.harness.mock_camera import MockCamera, read_queries
from reloc_node.relocalizer.floors.floor import load_floors
from reloc_node.relocalizer.floors.search import FloorFit, View
from reloc_node.relocalizer.floors.selector import FloorSelector, FloorTracker
from reloc_node.relocalizer.floors.transfer import PoseTransfer
from relocalizer_client import start_relocalizer
from repeated_scene import make_shift, repeat_in_site

WHOLE, HALF = 1, 0  # floor indices
STEP_SECONDS = 0.95


class CountingLocalizer(Localizer):
    call_count = 0

    def locate(self, *args, **kwargs):
        self.call_count += 1
        return super().locate(*args, **kwargs)


class FloorTestRobot:
    def __init__(self, localizers):
        self.selector, self.stamp, self._localizers, self._trackers = FloorSelector(localizers), 100.0, localizers, {}

    def locate_view(self, view, step_seconds=STEP_SECONDS, stream="front"):
        """The floor's index, "ambiguous", or None."""
        self.stamp += step_seconds

        def locate(index):
            tracker = self._trackers.setdefault((stream, index), FloorTracker(self._localizers[index]))
            return [tracker.locate(view.image, view.camera)]

        choice = self.selector.locate_in_stream(stream, self.stamp, [view], locate)
        return "ambiguous" if choice.tied_indices else choice.floor_index if choice.results[0].ok else None


@pytest.fixture(scope="module")
def half_map_path(partial_capture_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("floors") / "half.reloc"
    assert main(["build", str(partial_capture_path), "--out", str(path), "--effort", "instant"]) == 0
    Map.load(path).transform_frame(Similarity(translation=np.array([30.0, -20, 4])), metric=True).save(path)
    return str(path)


@pytest.fixture(scope="module")
def localizers(small_map, half_map_path):
    return [CountingLocalizer.load(path) for path in (half_map_path, small_map)]


@pytest.fixture(scope="module")
def views(localizers, small_queries):
    """The nearest two views of which only the whole floor has the first, and both floors have the second."""
    views = [View(read_image(query.path), query.camera) for query in small_queries]
    state = SequenceState(generators=FAST_GENERATORS, may_be_mirrored=False)
    results = [localizers[HALF].locate(view.image, view.camera, state=state) for view in views]
    shared_indices = [index for index, result in enumerate(results) if result.ok and result.evidence.support > 0.4]
    pairs = sorted(
        (compute_pose_error(query.truth, small_queries[shared_index].truth)[0], index, shared_index)
        for index, query in enumerate(small_queries)
        if results[index].reason == "not_in_map"
        for shared_index in shared_indices
    )
    distance, index, shared_index = next(
        pair for pair in pairs if localizers[HALF].locate(*views[pair[1]][:2]).reason == "not_in_map"
    )
    assert distance < 2 * STEP_SECONDS
    return views[index], views[shared_index]


@pytest.fixture
def robot(localizers, views):
    robot = FloorTestRobot(localizers)
    assert robot.locate_view(views[0]) == WHOLE
    return robot


def make_dark_view(view):
    return view._replace(image=0 * view.image)


def test_view_of_two_floors_is_ambiguous_until_a_unique_view_follows(localizers, views):
    (unique_view, shared_view), robot = views, FloorTestRobot(localizers)
    assert [robot.locate_view(shared_view, 0.1) for _ in range(3)] == ["ambiguous"] * 3
    assert robot.locate_view(unique_view, 0.1) == "ambiguous"  # One missed pose excludes no floor.
    assert robot.locate_view(unique_view, 0.3) == WHOLE


def test_tracking_decides_a_shared_view_until_a_standstill_as_long_as_an_elevator_ride(robot, views):
    assert [robot.locate_view(views[1]) for _ in range(3)] == [WHOLE] * 3
    assert [robot.locate_view(views[1]) for _ in range(4)][1:] == ["ambiguous"] * 3


@pytest.mark.parametrize("has_dark_frame", [False, True])
def test_shared_view_is_ambiguous_after_a_gap_or_a_refusal(robot, views, has_dark_frame):
    assert robot.locate_view(views[1]) == WHOLE
    if has_dark_frame:
        assert robot.locate_view(make_dark_view(views[1]), 0.1) is None
    assert robot.locate_view(views[1], 0.1 if has_dark_frame else 600) == "ambiguous"


def test_tracking_and_parking_search_no_other_floor(robot, localizers, views):
    call_count = localizers[HALF].call_count
    for _ in range(8):
        assert robot.locate_view(views[0]) == WHOLE
        assert robot.locate_view(make_dark_view(views[0]), 0, "rear") is None
    assert localizers[HALF].call_count == call_count


def test_tracking_camera_decides_the_floor_for_another_camera_but_not_through_a_ride(robot, views):
    assert robot.locate_view(views[1], 0.1, "rear") == WHOLE
    for _ in range(5):
        outcomes = robot.locate_view(views[1], 0.45), robot.locate_view(views[1], 0.45, "rear")
    assert outcomes == ("ambiguous", "ambiguous")


def test_difficult_view_is_ambiguous_when_only_the_network_of_one_floor_finds_it(localizers, small_scene):
    copy = localizers[WHOLE].map.replace_layers(regressor=None, gallery=None)
    copy = copy.transform_frame(Similarity(translation=np.array([30.0, -20, 4])), metric=True)
    twins, queries = [localizers[WHOLE], Localizer(copy)], read_queries(small_scene / "low")[:4]
    blurred_views = [View(cv2.blur(read_image(query.path), (25, 1)), query.camera) for query in queries]
    outcomes = {FloorTestRobot(twins).locate_view(view) for view in blurred_views}
    assert outcomes - {None} == {"ambiguous"}


def test_pose_transfers_from_a_submap_to_another_frame(localizers, views):
    site = Localizer(repeat_in_site(localizers[WHOLE].map, 2))
    expected = localizers[WHOLE].locate(*views[0][:2]).map_from_camera
    result = site.locate(*views[0][:2], near=make_shift(1) @ expected, radius=1.0)
    assert compute_pose_error(PoseTransfer([site, localizers[WHOLE]]).transfer_pose(result, 0, 1), expected)[0] < 0.05


def test_view_with_no_history_is_searched_on_every_floor(localizers, views):
    selector = FloorSelector(localizers)
    unique_choice, shared_choice = (
        selector.locate_alone([view], lambda index, view=view: [localizers[index].locate(*view[:2])]) for view in views
    )
    assert (unique_choice.floor_index, unique_choice.tied_indices) == (WHOLE, ()) and unique_choice.results[0].ok
    assert shared_choice.tied_indices == [0, 1] and selector.floor_index == 0


def test_node_names_the_floor_of_each_pose_and_swaps_a_map_with_its_frame(small_map, half_map_path, views):
    unique_messages, shared_messages = (
        (make_image_message(view.image, Header()), make_camera_info_message(view.camera, Header())) for view in views
    )
    with start_relocalizer(small_map) as client:
        client.activate_node(map=[half_map_path, client.map_path], map_frame=["cellar", "hall"])
        mock_camera, expected = MockCamera(client.harness), (client.map_path, "hall")
        response = client.call_service(
            Localize, "reloc/localize", image=unique_messages[0], camera_info=unique_messages[1]
        )
        assert (response.status.map, response.pose.header.frame_id) == expected
        status = mock_camera.send_and_wait(*shared_messages, 10, retry_seconds=60).status
        assert (status.reason, status.map) == ("ambiguous", "") and half_map_path in status.detail

        for values in ({"map_frame": ["a", "b"]}, {"map": half_map_path}, {"map": "missing", "map_frame": "roof"}):
            assert not client.set_parameters(**values).successful
        response, state = mock_camera.send_and_wait(*unique_messages, 20, retry_seconds=60), client.wait_for_state("")
        assert (response.status.map, response.status.map_frame) == (state.map, state.header.frame_id) == expected
        assert response.pose.header.frame_id == "hall"

        values = {"map_frame": "roof", "map": half_map_path}  # as `ros2 param load` sends them
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        results = client.call_service(SetParameters, "relocalizer/set_parameters", parameters=parameters).results
        assert [result.successful for result in results] == [True, True]
        assert client.wait_for_state("map_changed").header.frame_id == "roof"
        assert mock_camera.send_and_wait(*shared_messages, 20.1, retry_seconds=60).pose.header.frame_id == "roof"


def test_verified_floor_is_excluded_by_contradiction_and_not_by_rank_alone():
    best, sparse_capture = FloorFit(True, 0.6, 0.02), FloorFit(True, 0.15, 0.03)
    assert sparse_capture.competes_with(best) and FloorFit(False, 0.5, 0.3).competes_with(best)
    assert not replace(sparse_capture, contradiction_ratio=0.25).competes_with(best)
    assert not replace(sparse_capture, is_verified=False).competes_with(best)


@pytest.mark.parametrize(
    ("paths", "frames", "method", "message"),
    [
        (["a", "b"], ["map"], "cascade", "one for each map"),
        (["a", "./a"], ["first", "second"], "cascade", "twice"),
        (["a", ""], ["first", "second"], "cascade", "no map"),
        (["a", "b"], ["first", "second"], "regressor", "cannot compare"),
    ],
)
def test_load_floors_rejects_inconsistent_lists(paths, frames, method, message):
    with pytest.raises(RelocError, match=message):
        load_floors(paths, frames, method, has_base_frame=True)
