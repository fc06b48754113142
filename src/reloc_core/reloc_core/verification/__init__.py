"""Whether a refined pose is accepted."""
