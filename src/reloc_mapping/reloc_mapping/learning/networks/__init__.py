"""The networks that a map can store. Each is a subclass of `base.Network` in its own module."""
