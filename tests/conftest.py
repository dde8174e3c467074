import shutil

import pytest
from common import EXAMPLES
from hypothesis import settings

import tailbound
from tailbound.cli import main
from tailbound.learn.parts import claim_devices

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
claim_devices()  # before any test can start JAX with a single device


@pytest.fixture(scope="session")
def example_run(tmp_path_factory):
    """The README's example, which tests must not change."""
    return tailbound.train(EXAMPLES / "particles.toml", tmp_path_factory.mktemp("example"))


@pytest.fixture
def run_copy(example_run, tmp_path):
    return shutil.copytree(example_run.folder, tmp_path / "run")


@pytest.fixture
def command(capsys):
    """Runs the command, and gives its exit status, output and errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
