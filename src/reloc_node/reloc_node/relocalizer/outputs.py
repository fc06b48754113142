"""The relocalizer's output topics. Visualization and analysis messages are computed only if they have a subscriber."""

from collections import deque
from time import monotonic

import cv2
import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from reloc_msgs.msg import Status
from sensor_msgs.msg import Image, NavSatFix, NavSatStatus, PointCloud2, PointField
from std_msgs.msg import Header

from reloc_core import Map
from reloc_core.geometry.geodesy import enu_to_geodetic
from reloc_core.poses import Array
from reloc_node.common.messages import make_estimate_message, make_image_message, to_byte_array
from reloc_node.relocalizer.camera_subscriber import LATCHED_QOS
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.image_processor import ImageProcessor
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.terrain.points import sample_terrain_points

MAX_INLIER_IMAGE_WIDTH_PIXELS = 640
MAX_POINT_COUNT = 10**6
FIX_HISTORY_LENGTH = 100  # of the published fixes that are recognized on an input
GREEN, RED = (60, 220, 60), (60, 60, 255)


class OutputPublisher:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self._pose_publisher = node.create_publisher(PoseWithCovarianceStamped, "reloc/pose", 10)
        self._cnn_pose_publisher = node.create_publisher(PoseWithCovarianceStamped, "reloc/cnn_pose", 10)
        self._status_publisher = node.create_publisher(Status, "reloc/status", 10)
        self._fix_publisher = node.create_publisher(NavSatFix, "reloc/fix", 10)
        self._inlier_image_publisher = node.create_publisher(Image, "reloc/inlier_image", 1)
        self._points_publisher = node.create_publisher(PointCloud2, "reloc/map_points", LATCHED_QOS)
        self.publishers = [
            self._pose_publisher,
            self._cnn_pose_publisher,
            self._status_publisher,
            self._fix_publisher,
            self._inlier_image_publisher,
            self._points_publisher,
        ]
        self._last_points_state: tuple[Floor | None, int] = None, 0
        self._published_fixes: deque[tuple] = deque(maxlen=FIX_HISTORY_LENGTH)

    def publish_pose(self, processed: ProcessingResult) -> None:
        assert processed.floor is not None
        self._pose_publisher.publish(make_result_pose_message(processed))
        if (map := processed.floor.localizer.map).datum is not None:
            self._published_fixes.append(get_fix_identity(fix := make_fix_message(processed, map, self._settings)))
            self._fix_publisher.publish(fix)

    def is_own_fix(self, fix: NavSatFix) -> bool:
        """By content, so that it holds through a remapping and through a relay."""
        return get_fix_identity(fix) in list(self._published_fixes)

    def publish_status(self, processed: ProcessingResult) -> Status:
        self._status_publisher.publish(status := make_status_message(processed))
        return status

    def publish_on_demand(self, processed: ProcessingResult, processor: ImageProcessor) -> None:
        if self._cnn_pose_publisher.get_subscription_count() and (regressed := processor.regress_pose(processed)):
            self._cnn_pose_publisher.publish(make_result_pose_message(regressed))
        if processed.image is not None and self._inlier_image_publisher.get_subscription_count():
            self._inlier_image_publisher.publish(
                make_image_message(draw_inlier_image(processed), processed.received.message.header)
            )

    def publish_points(self, floor: Floor) -> None:
        """Publish the map's points if the subscriber count has grown or the map has changed."""
        (previous_floor, previous_count), subscriber_count = (
            self._last_points_state,
            self._points_publisher.get_subscription_count(),
        )
        if subscriber_count > (previous_count if previous_floor is floor else 0):
            map = floor.localizer.map
            points = sample_terrain_points(map) if map.is_terrain else map.sample_points(MAX_POINT_COUNT)
            self._points_publisher.publish(make_point_cloud_message(points, Header(frame_id=floor.frame)))
        self._last_points_state = floor, subscriber_count

    def close(self) -> None:
        for publisher in self.publishers:
            self._node.destroy_publisher(publisher)


def make_result_pose_message(processed: ProcessingResult) -> PoseWithCovarianceStamped:
    assert processed.floor is not None
    stamp = processed.received.message.header.stamp
    return make_estimate_message(*processed.compute_navigation_estimate(), stamp, processed.floor.frame)


def make_fix_message(processed: ProcessingResult, map: Map, settings: Settings) -> NavSatFix:
    assert processed.estimate is not None and map.datum is not None
    (pose, covariance), header = processed.estimate, processed.received.message.header
    latitude, longitude, altitude = enu_to_geodetic(pose[:3, 3], map.datum).tolist()
    # datum_sigma bounds the same error as the GPS fit's covariance, so only its excess is added.
    fit_variances = np.diag(processed.compute_georeference_covariance())[:3]
    variances = np.maximum(settings.datum_sigma**2 - fit_variances, 0)
    if map.is_terrain:  # The map's axes are those of its datum, and are 0.3° off at 30 km from it.
        from reloc_mapping.evaluation.terrain.geodetic_poses import compute_enu_covariance

        covariance = compute_enu_covariance(pose, covariance, map.datum)
    return NavSatFix(
        header=Header(stamp=header.stamp, frame_id=settings.base_frame or header.frame_id),
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
        latitude=latitude,
        longitude=longitude,
        altitude=altitude if map.vertical_datum == "ellipsoid" else np.nan,  # NavSatFix has no other datum
        position_covariance=(covariance[:3, :3] + np.diag(variances)).ravel(),
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
    )


def get_fix_identity(fix: NavSatFix) -> tuple:
    return fix.header.stamp.sec, fix.header.stamp.nanosec, fix.latitude, fix.longitude


def make_status_message(processed: ProcessingResult) -> Status:
    status = Status(header=processed.received.message.header, reason=processed.reason, detail=processed.detail)
    if processed.result:
        status.inliers, status.locate_ms = int(processed.result.inliers), float(processed.result.ms)
        if processed.estimate and processed.floor:
            status.ok, status.source = True, processed.result.source or ""
            status.map, status.map_frame = processed.floor.path, processed.floor.frame
    status.latency_ms = (monotonic() - processed.received.arrival_time) * 1000
    return status


def draw_inlier_image(processed: ProcessingResult) -> Array:
    """The downscaled image, annotated with its inliers and pose source, or with the rejection reason."""
    assert processed.image is not None
    height, width = processed.image.shape[:2]
    scale = min(1.0, MAX_INLIER_IMAGE_WIDTH_PIXELS / width)
    image = cv2.resize(processed.image, (round(width * scale), max(1, round(height * scale))))
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image
    color, text, result = RED, processed.reason, processed.result
    if processed.estimate and result:
        color, text = GREEN, f"{result.source}: {result.inliers} inliers"
        for x, y in [] if result.inlier_pixels is None else (result.inlier_pixels * scale).round().astype(int).tolist():
            cv2.circle(image, (x, y), 3, GREEN)
    return cv2.putText(image, text, (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, color, 2)


def make_point_cloud_message(points: Array, header: Header) -> PointCloud2:
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=[
            PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate("xyz")
        ],
        point_step=12,
        row_step=12 * len(points),
        is_dense=True,
        data=to_byte_array(points.astype("<f4")),
    )
