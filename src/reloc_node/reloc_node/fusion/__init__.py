"""Fuses a stream of poses with a robot's odometry. The logic has no ROS dependency; the nodes are thin wrappers."""
