"""The atrium's robot, and its paths for rviz."""
