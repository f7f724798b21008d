"""The I/O around the core: the loop that commits before it acts, and what runs beside it."""
