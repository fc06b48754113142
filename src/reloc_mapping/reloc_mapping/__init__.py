"""Building maps from captures, and evaluating them."""
