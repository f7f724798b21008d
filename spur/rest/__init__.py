"""Slurm's REST API. It translates requests for the controller, which checks every token."""
