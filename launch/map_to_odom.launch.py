"""The relocalizer alone, which publishes map→odom itself: for a robot with no EKF, and for several floors."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import BROADCASTING_RELOCALIZER


def generate_launch_description():
    return create_description([BROADCASTING_RELOCALIZER])
