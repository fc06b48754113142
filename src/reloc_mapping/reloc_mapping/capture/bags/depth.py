"""A bag's depth images, paired with the selected frames and registered to their camera and time."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, make_pose, transform_points
from reloc_core.transforms import TransformBuffer, TransformError
from reloc_mapping.capture.bags.depth_timing import MIN_DELAY_SECONDS, compute_motion, estimate_stamp_offset
from reloc_mapping.capture.bags.images import Bag, BagImage, get_frame_id
from reloc_mapping.capture.bags.poses import PoseLookup
from reloc_mapping.capture.cache import write_depth
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.options import CaptureOptions

MAX_DELAY_SECONDS = 0.1  # between an image and its depth


def find_depth_topic(bag: Bag, image_topic: str, options: CaptureOptions) -> str | None:
    """The requested topic, or else the only one. One in the camera's frame has priority."""
    topics = [topic for topic in bag.list_image_topics(True, options.depth_topic) if topic != image_topic]
    if len(topics) > 1 and not options.depth_topic:
        camera_frame = get_frame_id(bag.get_first_message(image_topic))
        topics = [topic for topic in topics if get_frame_id(bag.get_first_message(topic)) == camera_frame] or topics
    return bag.select_topic(topics, options.depth_topic, "--depth-topic")


def get_rectification(camera: Camera) -> Array:
    """rectified_from_optical: a rectified image is seen from the optical frame rotated by CameraInfo's R."""
    return make_pose(np.reshape(camera.rectification or np.eye(3), (3, 3)), (0, 0, 0))


@dataclass
class DepthReader:
    """`attach_depth` provides depth for pose estimation. `compensate_motion` then corrects it for its delay."""

    bag: Bag
    topic: str
    tf: TransformBuffer
    camera_frame: str  # the images' frame_id
    optical_frame: str  # the frame of their optical center
    rectification: Array  # of the image's camera
    depth_unit: float | None
    errors: dict[float, str] = field(default_factory=dict)  # of unreadable depth images, by stamp
    _delays: dict[Path, float] = field(default_factory=dict)  # depth stamp minus image stamp, by image path
    _period: float = 0.0

    def attach_depth(self, frames: list[Frame], get_pose: PoseLookup | None = None, offset: float = 0.0) -> list[Frame]:
        """Give each frame the depth nearest in time, taken `offset` seconds before its stamp."""
        frames, depth_stamps = [replace(frame, depth_path=None) for frame in frames], []
        stamps, delays = np.array([frame.stamp for frame in frames]), np.full(len(frames), MAX_DELAY_SECONDS)
        sources: dict[int, BagImage] = {}  # by frame index; registered once no later depth can be nearer

        def register_source(index: int) -> None:
            depth_image, frame = sources.pop(index), frames[index]
            motion = compute_motion(get_pose, stamps[index], delays[index]) if get_pose else np.eye(4)
            if motion is not None and (depth := self._register_image(depth_image, frame.camera, motion)) is not None:
                path = write_depth(frame.image_path.with_suffix(".depth.png"), depth)
                frames[index] = replace(frame, depth_path=path)
                self._delays[frame.image_path] = delays[index]

        for depth_image in self.bag.read_images(self.topic):
            depth_stamps.append(depth_image.stamp)
            image_delays = depth_image.stamp - offset - stamps
            is_nearer = np.abs(image_delays) < np.abs(delays)
            for index in [index for index in sources if not is_nearer[index]]:
                register_source(index)
            delays[is_nearer] = image_delays[is_nearer]
            sources |= dict.fromkeys(np.flatnonzero(is_nearer).tolist(), depth_image)
        for index in list(sources):
            register_source(index)
        self._period = float(np.median(np.diff(depth_stamps))) if len(depth_stamps) > 1 else 0.0
        if not any(frame.depth_path for frame in frames):
            error_message = next(iter(self.errors.values()), "has no depth at any image's time; check the clocks")
            raise RelocError(f"{self.bag.path}, {self.topic}: {error_message}, or give --depth-topic none")
        return frames

    def compensate_motion(self, frames: list[Frame], get_pose: PoseLookup) -> list[Frame]:
        """Register the depth again if it is delayed. `frames` have their final poses."""
        delays = {frame.image_path: self._delays[frame.image_path] for frame in frames if frame.depth_path}
        if all(abs(delay) < MIN_DELAY_SECONDS for delay in delays.values()):
            return frames
        return self.attach_depth(frames, get_pose, estimate_stamp_offset(frames, delays, self._period, get_pose))

    def _register_image(self, depth_image: BagImage, camera: Camera, motion: Array) -> Array | None:
        """`motion` transforms the camera at the depth's time to that at the image's. None if decoding fails."""
        try:
            depth = depth_image.decode_depth(self.depth_unit)
        except RelocError as error:
            self.errors[depth_image.stamp] = str(error)
            return None
        try:
            depth_camera, camera_from_depth = self._find_calibration(depth_image, camera)
            depth_camera = depth_camera.adapt_to_image_size(*depth.shape[::-1])
        except RelocError as error:
            raise RelocError(f"{self.bag.path}, {self.topic}: {error}, or give --depth-topic none") from error
        return register_depth(depth, depth_camera, camera, motion @ camera_from_depth)

    def _find_calibration(self, depth_image: BagImage, camera: Camera) -> tuple[Camera, Array]:
        """The depth's camera, and camera_from_depth between the rectified frames."""
        if depth_image.frame_id == self.camera_frame:
            if depth_image.camera is None:
                return camera, np.eye(4)
            if (
                not depth_image.frame_id
                and depth_image.camera.resize_intrinsics(*camera.size).to_pinhole() != camera.to_pinhole()
            ):
                raise RelocError("the depth is another camera's, and has no frame_id; record frame ids and /tf_static")
        info_topic = self.bag.find_info_topic(self.topic)
        info_frame = info_topic and get_frame_id(self.bag.get_first_message(info_topic))
        if depth_image.camera is None or info_frame == self.camera_frame != depth_image.frame_id:
            raise RelocError(
                f"the depth is another camera's ({depth_image.frame_id!r}), and has no CameraInfo; record it"
            )
        try:
            optical_from_depth = self.tf.lookup_transform(self.optical_frame, depth_image.frame_id, depth_image.stamp)
        except TransformError as error:
            raise RelocError(f"the depth is another camera's, and {error}; record /tf_static") from error
        camera_from_depth = self.rectification @ optical_from_depth @ get_rectification(depth_image.camera).T
        return replace(depth_image.camera, rectification=None), camera_from_depth


def register_depth(depth: Array, depth_camera: Camera, camera: Camera, camera_from_depth: Array) -> Array:
    """Reproject `depth` into `camera`, at about the resolution of the source."""
    if depth_camera.resize_intrinsics(*camera.size) == camera and np.allclose(camera_from_depth, np.eye(4), atol=1e-6):
        return depth
    rows, columns = np.nonzero(depth > 0)
    points = transform_points(
        camera_from_depth, depth_camera.unproject_pixels(np.c_[columns, rows]) * depth[rows, columns, None]
    )
    # The target is coarser than the source, so that no pixel is skipped.
    target_camera = camera.scale_intrinsics(min(1.0, 0.9 * depth_camera.focal_length / camera.focal_length))
    pixels, is_visible = target_camera.project_with_visibility(points, margin=-0.49)
    x, y = np.rint(pixels[is_visible]).astype(int).T
    z_buffer = np.full(target_camera.size[::-1], np.inf)
    np.minimum.at(z_buffer, (y, x), points[is_visible, 2])
    return np.nan_to_num(z_buffer, posinf=0)
