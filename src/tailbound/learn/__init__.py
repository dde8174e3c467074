"""Collectors, critics, dual rules, the learner and the one training loop."""
