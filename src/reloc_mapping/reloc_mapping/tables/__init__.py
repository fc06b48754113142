"""The one reader of users' tables: trajectories, true poses, positions, control points and places."""

from reloc_mapping.tables.reader import Table, read_table

__all__ = ["Table", "read_table"]
