"""Hands ended runs to the history plugin, and answers sacct and sstat."""
