"""The nodes that give poses to an EKF and to SLAM."""
