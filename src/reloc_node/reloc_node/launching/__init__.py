"""The implementation of the launch files. Only `description` and `supervision` import `launch`.

`ros2 launch` runs in ROS's own Python, which may lack reloc_core's dependencies, so no module here imports reloc_core.
"""


class ConfigurationError(Exception):
    """An argument, a parameter file or the installation prevents the launch. The message is one line."""
