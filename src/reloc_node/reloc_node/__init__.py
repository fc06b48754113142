"""Thin ROS 2 nodes over reloc_core."""
