"""Specs, run folders, reports, and the functions behind the commands."""
