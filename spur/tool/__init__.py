"""The `spur` command, for what Slurm has no command for."""
