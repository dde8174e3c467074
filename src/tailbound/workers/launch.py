"""Run as a script: start a worker in an interpreter where tailbound need not be installed."""

import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    sys.path.pop(0)  # this folder, whose modules could hide a simulator's
    # A bare package, since the real one's `__init__` needs our dependencies.
    package = sys.modules["tailbound"] = ModuleType("tailbound")
    package.__path__ = [str(Path(__file__).parents[1])]

    from tailbound.workers import worker

    worker.main(in_guest=True)
