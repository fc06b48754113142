"""The poses of a bag's camera: from TF, or from an odometry or pose topic and the camera's mount."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

from reloc_core.errors import RelocError
from reloc_core.geometry.optical_frame import list_stereo_offsets, select_optical_frame
from reloc_core.poses import Array, make_pose_from_quaternion
from reloc_core.transforms import TransformBuffer, TransformError, stamp_to_seconds
from reloc_mapping.capture.bags import realsense
from reloc_mapping.capture.bags.images import Bag, get_frame_id
from reloc_mapping.capture.options import CaptureOptions

MAX_GAP_SECONDS = 1.5  # the longest interval that is interpolated
POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")
IGNORED_POSE_TOPIC_WORDS = ("goal", "initialpose")

type PoseLookup = Callable[[float], Array]  # raises TransformError at a time with no pose
type TransformTrees = dict[str, TransformBuffer]  # by namespace: "" for /tf, "robot1" for /robot1/tf


@dataclass(frozen=True)
class CameraPath:
    """map_from_camera as a function of time."""

    get_pose: PoseLookup
    is_odometry: bool  # the start defines the frame, and the error grows from there; otherwise a map defines it

    def __call__(self, stamp: float) -> Array:
        return self.get_pose(stamp)


def read_tf(bag: Bag) -> TransformTrees:
    trees: TransformTrees = defaultdict(lambda: TransformBuffer(math.inf, MAX_GAP_SECONDS))
    for reference, stream, reference_from_stream in realsense.read_extrinsics(bag):
        trees[""].add_transform(reference, stream, reference_from_stream)
    for topic, _, message in bag.read_messages(*bag.list_topics("TFMessage")):
        namespace = re.sub(r"(^|/)tf(_static)?$", "", topic).strip("/")
        trees[namespace].add_message(message, static=topic.endswith("tf_static"))
    return dict(trees)


def select_tree(bag: Bag, trees: TransformTrees, camera_frame: str, options: CaptureOptions) -> TransformBuffer:
    """The TF of the camera's robot: that of the image topic's namespace, completed by the global one."""
    image_topics = [options.image_topic] if options.image_topic else bag.list_image_topics(is_depth=False)
    topics = [topic.lstrip("/") for topic in (*image_topics, options.pose_topic or "")]
    namespaces = [name for name in trees if name and any(topic.startswith(f"{name}/") for topic in topics)]
    if not namespaces:
        namespaces = [name for name in trees if name and not _have_common_child(trees[name], trees.get(""))]
    if _have_conflict(trees, namespaces):
        namespaces = [name for name in namespaces if camera_frame in trees[name].parents]
    if _have_conflict(trees, namespaces):
        raise RelocError(
            f"{bag.path}: the TF trees in {', '.join(namespaces)} all have the frame {camera_frame!r}; "
            "give an --image-topic or a --pose-topic in the robot's namespace"
        )
    tf = TransformBuffer(math.inf, MAX_GAP_SECONDS)
    for name in (*namespaces, ""):
        tf.merge_buffer(trees.get(name, tf))
    return tf


def add_optical_frame(bag: Bag, trees: TransformTrees, image_frame: str, options: CaptureOptions) -> str:
    """The camera's optical frame. It is added to TF for a stereo camera that is stamped with the other's frame."""
    info_topic = options.image_topic and bag.find_info_topic(options.image_topic)
    if not info_topic:
        return image_frame
    info, tf = bag.get_first_message(info_topic), select_tree(bag, trees, image_frame, options)
    frame = select_optical_frame(tf, image_frame, get_frame_id(info))
    trees_with_frame = [tree for tree in trees.values() if frame in tree.parents]
    if not trees_with_frame or options.pose_topic == "none":
        return frame
    try:
        frame_from_optical = list_stereo_offsets(tf, frame, info)[0]
    except RelocError as error:
        raise RelocError(f"{bag.path}, {info_topic}: {error}, or use --pose-topic none") from error
    if not frame_from_optical[:3, 3].any():
        return frame
    for tree in trees_with_frame:
        tree.add_transform(frame, f"{frame} + baseline", frame_from_optical)
    return f"{frame} + baseline"


def read_camera_path(bag: Bag, trees: TransformTrees, camera_frame: str, options: CaptureOptions) -> CameraPath | None:
    """None if the bag has no poses."""
    tf = select_tree(bag, trees, camera_frame, options)
    topics, root = bag.list_topics(*POSE_TYPES), (options.map_frame or _find_root(tf, camera_frame)).lstrip("/")
    if options.pose_topic is None:
        topics = [topic for topic in topics if not any(word in topic for word in IGNORED_POSE_TOPIC_WORDS)]
        # A tree whose root is the odometry's child frame contains only the robot's own joints.
        body_frames = [bag.get_first_message(topic).child_frame_id.lstrip("/") for topic in bag.list_topics("Odometry")]
        if options.map_frame or (
            root not in body_frames and math.isfinite(tf.get_latest_common_stamp(root, camera_frame))
        ):
            is_odometry = _is_odometry_frame(bag, _find_reference_frame(tf, root, camera_frame))
            return CameraPath(lambda stamp: tf.lookup_transform(root, camera_frame, stamp), is_odometry)
    topic = bag.select_topic(topics, options.pose_topic, "--pose-topic")
    if topic is None:
        return None
    is_odometry = _is_odometry_frame(bag, get_frame_id(bag.get_first_message(topic)))
    return CameraPath(_read_pose_topic(bag, tf, topic, camera_frame), is_odometry)


def _read_pose_topic(bag: Bag, tf: TransformBuffer, topic: str, camera_frame: str) -> PoseLookup:
    base_frame = "base_link" if _find_root(tf, "base_link") == _find_root(tf, camera_frame) else camera_frame
    body_frame, poses = (
        getattr(bag.get_first_message(topic), "child_frame_id", "") or base_frame,
        TransformBuffer(math.inf, MAX_GAP_SECONDS),
    )
    try:
        tf.get_latest_common_stamp(body_frame, camera_frame)
    except TransformError as error:
        raise RelocError(
            f"{bag.path}: {topic} follows {body_frame!r}, "
            f"and no TF says where the camera {camera_frame!r} is mounted on it; "
            "record /tf_static too, or find the poses from the images with --pose-topic none"
        ) from error
    for _, log_time, message in bag.read_messages(topic):
        pose = getattr(message.pose, "pose", message.pose)
        p, q = pose.position, pose.orientation
        if abs(math.hypot(q.x, q.y, q.z, q.w) - 1) < 0.01:
            stamp = stamp_to_seconds(message.header.stamp) or log_time
            poses.add_transform(
                "its frame", topic, make_pose_from_quaternion((p.x, p.y, p.z), (q.x, q.y, q.z, q.w)), stamp
            )
    return lambda stamp: (
        poses.lookup_transform("its frame", topic, stamp) @ tf.lookup_transform(body_frame, camera_frame, stamp)
    )


def _find_root(tf: TransformBuffer, frame: str) -> str:
    links = tf.get_ancestor_links(frame)
    return links[-1].parent if links else frame


def _find_reference_frame(tf: TransformBuffer, root: str, camera_frame: str) -> str:
    """The parent of the highest link that moves between `root` and the camera. A constant map → odom is skipped."""
    root_links = {link.child for link in tf.get_ancestor_links(root)}
    links = [link for link in tf.get_ancestor_links(camera_frame) if link.child not in root_links]
    return next((link.parent for link in reversed(links) if not link.is_constant), root)


def _is_odometry_frame(bag: Bag, frame: str) -> bool:
    odometry_frames = [get_frame_id(bag.get_first_message(topic)) for topic in bag.list_topics("Odometry")]
    return "odom" in frame.lower() or (frame in odometry_frames and "map" not in frame.lower())


def _have_common_child(tree: TransformBuffer, other: TransformBuffer | None) -> bool:
    return other is not None and not tree.parents.keys().isdisjoint(other.parents)


def _have_conflict(trees: TransformTrees, namespaces: list[str]) -> bool:
    return any(_have_common_child(trees[first], trees[second]) for first, second in combinations(namespaces, 2))
