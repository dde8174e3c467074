"""One multi-agent interface over the APIs of Python simulators."""
