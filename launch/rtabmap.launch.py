"""RTAB-Map in localization mode on an RGB-D camera, which gets its first pose from reloc and publishes map→odom."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import RELOCALIZER, RTABMAP, create_initializer_spec


def generate_launch_description():
    return create_description([RELOCALIZER, create_initializer_spec("rtabmap.yaml"), RTABMAP])
