"""Shared by the studies, which train many runs and keep none."""

import tempfile
from pathlib import Path

import tailbound

EXAMPLES = Path(__file__).parent.parent / "examples"


def scratch_run(spec, **arguments):
    """The report and the policy."""
    with tempfile.TemporaryDirectory() as folder:
        return tailbound.train(spec, folder, **arguments), tailbound.load_policy(folder)
