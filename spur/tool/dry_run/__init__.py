"""spur hook run, check, replay and stubs: a hook on a cluster in memory, in a sandbox."""
