"""The experiments of Müller's thesis, on any scene with true query poses. They never produce a map."""
