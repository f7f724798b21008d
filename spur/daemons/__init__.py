"""The entry points of spurctld, spurd and sackd."""
