"""Runs the installed nodes over DDS, for the demo, the benchmarks and the tests."""
