"""How jobs, steps, nodes and partitions are shown."""
