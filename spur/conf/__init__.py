"""slurm.conf and its relatives: host lists, times and sizes. Nothing here resolves a name."""
