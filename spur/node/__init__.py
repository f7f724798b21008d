"""spurd, and the supervisor that each step has on each of its nodes."""
