"""Images, depth and poses in ROS bags."""
