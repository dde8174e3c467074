"""Shared by the studies, which train many runs and keep none."""

import tempfile

import jax

import tailbound

_compiled = tempfile.TemporaryDirectory()


def scratch_run(spec, **arguments):
    """The report and the policy. Runs that differ only in their seed compile once."""
    jax.config.update("jax_compilation_cache_dir", _compiled.name)
    with tempfile.TemporaryDirectory() as folder:
        return tailbound.train(spec, folder, **arguments), tailbound.load_policy(folder)
