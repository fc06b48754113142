"""The robot's running estimate of its pose: a filter's, or the node's own map→odom. Either is a prior."""
