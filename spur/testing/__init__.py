"""A cluster in memory, and the simulator that shakes it."""
