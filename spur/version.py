"""The Slurm release whose behaviour Spur follows. Tools compare it to decide what they may use."""

SLURM_RELEASE = "26.11.0-spur"
