"""Runs gates and actions in processes of their own, for the controller and for nodes alike."""
