"""A simulated robot drives through the atrium, and the relocalizer and the EKF follow it. Builds the map if need be."""

from reloc_node.launching.description import create_description
from reloc_node.launching.nodes import (
    ATRIUM_MAP,
    EKF_GATE,
    EKF_MAP,
    PATHS,
    RELOCALIZER,
    SIMULATED_ROBOT,
    create_initializer_spec,
)


def generate_launch_description():
    nodes = [SIMULATED_ROBOT, RELOCALIZER, EKF_MAP, EKF_GATE, create_initializer_spec("atrium.yaml"), PATHS]
    # The robot publishes /clock, so that a slow renderer does not change the drive.
    return create_description([ATRIUM_MAP, *nodes], use_sim_time=True)
