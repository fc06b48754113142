"""The `reloc` command."""

__version__ = "0.1.0"  # as in pyproject.toml, whose metadata a colcon workspace lacks
