"""A depth map for each frame, from a sensor or from stereo."""
