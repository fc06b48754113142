"""A camera's mount on the robot: looked up in TF, and validated against the localized poses."""
