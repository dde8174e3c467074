"""Limits, risk measures, confidence bounds and verdicts. Nothing here knows about learning."""
