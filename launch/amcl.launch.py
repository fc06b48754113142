"""Nav2's map server and AMCL, which gets its first pose from the camera and publishes map→odom."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import AMCL, MAP_SERVER, RELOCALIZER, create_initializer_spec


def generate_launch_description():
    return create_description([RELOCALIZER, create_initializer_spec("amcl.yaml"), MAP_SERVER, AMCL])
