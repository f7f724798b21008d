"""The controller's decisions, with no I/O: events and time go in, changes and effects come out."""
