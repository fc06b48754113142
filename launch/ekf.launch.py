"""The relocalizer fused with odometry in robot_localization's EKF, which publishes map→odom."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import EKF_GATE, EKF_MAP, RELOCALIZER


def generate_launch_description():
    return create_description([RELOCALIZER, EKF_MAP, EKF_GATE])
