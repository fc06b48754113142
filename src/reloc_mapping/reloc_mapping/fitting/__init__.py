"""Fits of a similarity or a vertical to poses, with their covariance. Captures and alignment share them."""
