"""`make demo`: map the atrium, and locate its queries with the node."""
