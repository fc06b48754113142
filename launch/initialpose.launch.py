"""The first pose for an AMCL, slam_toolbox or RTAB-Map that you start yourself, and that publishes map→odom."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import INITIALIZER, RELOCALIZER


def generate_launch_description():
    return create_description([RELOCALIZER, INITIALIZER])
