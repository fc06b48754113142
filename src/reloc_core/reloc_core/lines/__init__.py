"""Camera pose from matches between image segments and 3D segments: the Perspective-n-Line problem."""
