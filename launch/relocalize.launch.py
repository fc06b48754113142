"""The relocalizer on your own camera. Publishes reloc/pose, and no TF."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import RELOCALIZER


def generate_launch_description():
    return create_description([RELOCALIZER], base_frame=None)  # by default the optical frame
