"""slam_toolbox in localization mode, which gets its first pose from the camera and publishes map→odom."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import RELOCALIZER, SLAM_TOOLBOX, create_initializer_spec


def generate_launch_description():
    return create_description([RELOCALIZER, create_initializer_spec("slam_toolbox.yaml"), SLAM_TOOLBOX])
