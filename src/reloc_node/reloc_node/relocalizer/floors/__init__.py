"""Several maps, each with its frame, and the choice among them. Nothing here depends on ROS."""
