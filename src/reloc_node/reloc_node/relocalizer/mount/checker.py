"""Validates a camera's mount against the robot's tilt, odometry and the other cameras."""

from collections.abc import Sequence
from time import monotonic

import numpy as np

from reloc_core import Map
from reloc_core.poses import Array, compute_angle, compute_pose_error, make_pose
from reloc_node.relocalizer.mount.motion import MAX_DIRECTION_DEGREES, MIN_MOTION, ROTATION, TRANSLATION, MotionVotes
from reloc_node.relocalizer.mount.observation import Fault, Mount, Observation
from reloc_node.relocalizer.mount.rig import CameraPair
from reloc_node.relocalizer.mount.tilt import ROTATE_180, find_map_up, find_tilt_fault, is_vertical

STARTUP_TIMEOUT_SECONDS = 2.0  # for the first image of each other camera, which may have the same frame_id
IDLE_TIMEOUT_SECONDS = 2.0  # with no located image
FLIP_TRANSFORM = make_pose(ROTATE_180, np.zeros(3))


class CameraEvidence:
    """The accumulated evidence on one camera's mount."""

    def __init__(self, mount: Mount) -> None:
        self.mount = mount
        self.translation_votes, self.rotation_votes = MotionVotes(TRANSLATION), MotionVotes(ROTATION)
        self.pairs: dict[str, CameraPair] = {}  # by the other camera's topic
        self.last_observation: Observation | None = None
        self.speed = np.full(2, np.inf)  # metres and degrees per second
        self.fault: Fault | None = None  # by its own evidence, at the last observation
        self._observation_time = monotonic()

    @property
    def is_idle(self) -> bool:
        return monotonic() - self._observation_time > IDLE_TIMEOUT_SECONDS

    def add_observation(self, observation: Observation) -> None:
        self.speed = np.full(2, np.inf)
        if (
            self.last_observation
            and 0 < (interval_seconds := observation.stamp - self.last_observation.stamp) <= IDLE_TIMEOUT_SECONDS
        ):
            self.speed = (
                np.array(compute_pose_error(observation.map_from_base, self.last_observation.map_from_base))
                / interval_seconds
            )
        self.last_observation, self._observation_time = observation, monotonic()
        if observation.odom_from_base is not None:
            self.translation_votes.add_observation(observation)
            self.rotation_votes.add_observation(observation)


class MountChecker:
    def __init__(self, map: Map, camera_count: int) -> None:
        self._camera_count = camera_count
        self._frame_ids: dict[str, str] = {}  # as each topic's images are stamped
        self._cameras: dict[str, CameraEvidence] = {}
        self._startup_deadline = np.inf
        self.set_map(map)

    def set_map(self, map: Map) -> None:
        """Keep the votes, which are independent of the map, and discard each camera's last observation."""
        self._up = find_map_up(map)
        for camera in self._cameras.values():
            camera.last_observation = None

    def add_frame_id(self, topic: str, frame_id: str) -> None:
        """Call for each image of a stream."""
        self._frame_ids[topic] = frame_id.lstrip("/")

    def add_mount(self, topic: str, mount: Mount) -> None:
        """Call for each image that has a mount, located or not. A different frame resets the camera's evidence."""
        self._startup_deadline = min(self._startup_deadline, monotonic() + STARTUP_TIMEOUT_SECONDS)
        if topic in self._cameras and self._cameras[topic].mount.has_same_source(mount):
            return
        camera = CameraEvidence(mount)
        self._cameras.pop(topic, None)
        for other_topic, other in self._cameras.items():
            camera.pairs[other_topic] = other.pairs[topic] = CameraPair()
        self._cameras[topic] = camera

    def add_and_check_observation(self, topic: str, observation: Observation) -> Fault | None:
        """Adds a located image of a stream to the evidence, and checks it."""
        camera, conflicts = self._cameras[topic], []
        camera.add_observation(observation)
        camera.fault = self._find_own_fault(observation, camera)
        for other_topic, pair in camera.pairs.items():
            other = self._cameras[other_topic]
            speed = np.minimum(camera.speed, other.speed)
            is_usable = not (camera.fault or other.fault)
            if (
                is_usable
                and other.last_observation
                and pair.compare_observations(observation, other.last_observation, speed) is False
            ):
                conflicts.append(other_topic)
        return (
            camera.fault or self._find_rig_fault(camera, conflicts) or self._find_unverified_fault(observation, topic)
        )

    def check_observation(self, observation: Observation) -> Fault | None:
        """Checks a single image by the evidence of the cameras that have its frame, and adds none."""
        for camera in self._list_cameras(observation.mount):
            if fault := self._find_own_fault(observation, camera) or self._find_rig_fault(camera, []):
                return fault
        return None

    def list_alternatives(self, observation: Observation) -> list[Array]:
        """Other values of `camera_from_base` that odometry has yet to rule out."""
        is_ambiguous = any(
            self._may_be_flipped(observation, camera) for camera in self._list_cameras(observation.mount)
        )
        return [FLIP_TRANSFORM @ observation.mount.camera_from_base] if is_ambiguous else []

    def _list_cameras(self, mount: Mount) -> list[CameraEvidence]:
        cameras = [camera for camera in self._cameras.values() if camera.mount.has_same_source(mount)]
        return cameras or [CameraEvidence(mount)]

    def _find_own_fault(self, observation: Observation, camera: CameraEvidence) -> Fault | None:
        mount = observation.mount
        if fault := find_tilt_fault(observation, self._up):
            return fault
        for votes, verb in ((camera.translation_votes, "moves"), (camera.rotation_votes, "rotates")):
            if votes.is_failing:
                symptom = f"The camera {verb} {votes.error_degrees:.0f}° off the direction that odometry gives"
                advice = f"correct the mount of {mount.frame!r} in TF, or turn off the image's rotation in the driver"
                return Fault("wrong_mount", f"{symptom}: {advice}.")
        if self._is_roll_unverified(observation, camera):
            for name, pose in mount.optical_descendants.items():
                is_rolled = compute_angle(pose[:3, 0], np.eye(3)[0]) > MAX_DIRECTION_DEGREES
                if is_rolled and is_vertical(pose[:3, 2]) and np.linalg.norm(pose[:3, 3]) < 0.02:
                    return Fault("not_optical_frame", f"Stamp the images with {name!r}, not with {mount.frame!r}.")
        return None

    def _find_rig_fault(self, camera: CameraEvidence, conflicts: Sequence[str]) -> Fault | None:
        """`conflicts` are the cameras that disagree with the current image."""
        for topic, pair in camera.pairs.items():
            other = self._cameras[topic]
            if other.fault:
                continue
            has_conflict = topic in conflicts or pair.votes.is_failing
            # If the other camera is idle, only odometry can determine which camera the frame belongs to.
            is_unverified = not (pair.votes.is_passing or (camera.translation_votes.is_passing and other.is_idle))
            if camera.mount.has_same_source(other.mount) and (has_conflict or is_unverified):
                advice = "give each camera its own optical frame in TF"
                return Fault("shared_frame", f"{topic} also has the frame_id {camera.mount.frame!r}: {advice}.")
            if has_conflict:
                symptom = "The robot's pose from {} differs by {:.2f} m and {:.0f}°".format(topic, *pair.error)
                return Fault("cameras_disagree", f"{symptom}: check both cameras' frame_id and mount in TF.")
        return None

    def _find_unverified_fault(self, observation: Observation, topic: str) -> Fault | None:
        """An unverified_mount fault while evidence from another camera or from odometry is pending."""
        frame_ids, own_frame_id = self._frame_ids, self._frame_ids.get(topic)
        known_topics = self._cameras.keys() | {
            other_topic for other_topic in frame_ids if frame_ids[other_topic] != own_frame_id
        }
        if len(known_topics) < self._camera_count and monotonic() < self._startup_deadline:
            return Fault("unverified_mount", "Waiting for the other cameras' first images, to compare their frames.")
        if self._may_be_flipped(observation, self._cameras[topic]) and observation.is_moving():
            detail = f"The camera looks up or down, so odometry must confirm its mount: drive {MIN_MOTION[0]} m."
            return Fault("unverified_mount", detail)
        return None

    def _may_be_flipped(self, observation: Observation, camera: CameraEvidence) -> bool:
        """Rotating the image of a camera that looks up or down leaves the robot upright. Only odometry detects it."""
        return observation.odom_from_base is not None and self._is_roll_unverified(observation, camera)

    def _is_roll_unverified(self, observation: Observation, camera: CameraEvidence) -> bool:
        """Whether neither tilt nor motion constrains the rotation about the optical axis."""
        is_vertical_camera = is_vertical(self._up @ observation.map_from_camera[:3, :3])
        return is_vertical_camera and not camera.translation_votes.has_lateral_agreement
