"""The fields and tables of sacct and sstat."""
