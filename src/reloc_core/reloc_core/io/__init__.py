"""Image, calibration and text files, and atomic writes."""
