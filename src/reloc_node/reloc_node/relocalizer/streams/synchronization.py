"""Takes the images of synchronized cameras together."""

from collections.abc import Sequence
from itertools import pairwise
from threading import Condition

from reloc_node.relocalizer.camera_subscriber import ArrivalRecord, CameraSubscriber, ReceivedImage

MAX_STAMP_DIFFERENCE_SECONDS = 0.005
MAX_WAIT_SECONDS = 0.1  # for the image of a camera that has been synchronized
HISTORY_LENGTH = 4  # after this many images with no counterpart, the other camera is no longer waited for


def take_synchronized_images(
    camera: CameraSubscriber, cameras: Sequence[CameraSubscriber], condition: Condition
) -> dict[CameraSubscriber, ReceivedImage]:
    """Take the image of `camera`, and those of `cameras` that have its stamp. The caller holds `condition`."""

    def is_ready(other: CameraSubscriber) -> bool:
        return camera.has_image and other.has_image and have_same_stamp(camera.arrivals[-1], other.arrivals[-1])

    peers = [other for other in cameras if other is not camera and are_synchronized(camera.arrivals, other.arrivals)]
    condition.wait_for(lambda: all(map(is_ready, peers)), MAX_WAIT_SECONDS)
    members = [other for other in cameras if (camera.has_image if other is camera else is_ready(other))]
    # Waiting for a CameraInfo releases `condition`, so all images are popped before that.
    images = [member.pop_image() for member in members]
    return {member: member.add_camera_info(image) for member, image in zip(members, images)}


def are_synchronized(first: Sequence[ArrivalRecord], second: Sequence[ArrivalRecord]) -> bool:
    """Whether, among two cameras' last images, two with the same stamp arrived one directly after the other."""
    arrivals = sorted(
        (history[-age], camera_index)
        for camera_index, history in enumerate((first, second))
        for age in range(1, min(len(history), HISTORY_LENGTH) + 1)
    )
    return any(
        index != next_index and later.time - earlier.time <= MAX_WAIT_SECONDS and have_same_stamp(earlier, later)
        for (earlier, index), (later, next_index) in pairwise(arrivals)
    )


def have_same_stamp(first: ArrivalRecord, second: ArrivalRecord) -> bool:
    """Drivers that stamp every image 0 are not synchronized."""
    return first.stamp != 0 and abs(first.stamp - second.stamp) <= MAX_STAMP_DIFFERENCE_SECONDS
