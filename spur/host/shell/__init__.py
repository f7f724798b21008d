"""The I/O around the core: the loop that commits before it acts, and the hook processes."""
