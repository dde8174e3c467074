"""A run's whole training state in one safetensors file, with the one before it kept in reserve."""

import sys
import tomllib
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tailbound.core.arrays import Array
from tailbound.core.errors import InputError
from tailbound.core.files import write
from tailbound.core.tensors import Damaged, pack, unpack
from tailbound.learn.learner import Learner
from tailbound.learn.loop import TrainingState
from tailbound.learn.plan import Usual
from tailbound.runs.migration import added_since_format_1, from_format_1
from tailbound.runs.spec import Spec, load_spec

FORMAT = 2
LATEST, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"


class Checkpoint(NamedTuple):
    header: Mapping[str, Any]
    tensors: Mapping[str, Array]
    folder: Path

    @property
    def spec(self) -> Spec:
        tables = tomllib.loads(self.header["spec"])
        tables.setdefault("train", {}).setdefault("pooling", False)  # as before there was a choice
        beside = tables.get("env", {}).get("folder")
        spec = load_spec(tables, {"env.folder": str(self.folder / beside)} if beside else None)
        return spec.with_frames(self.folder)

    @property
    def steps(self) -> int:
        return int(self.tensors[".steps"])

    @property
    def segmented(self) -> bool:
        return self.header.get("segmented", False)

    def restore(self, learner: Learner) -> tuple[Learner, TrainingState]:
        if learner.plan.usual and (usual := self.header.get("usual")):  # It may come from a timing.
            learner = replace(learner, plan=learner.plan._replace(usual=Usual(*usual)))
        learner = learner.resized(self.header["horizon"], self.header["length"])
        learner = learner.with_slots(self.header.get("slots") or [1] * len(learner.env_spec.teams))
        blank = TrainingState.init(learner)
        blank = blank._replace(windows=(blank.open_window,) * self.header["windows"])

        def filled(path: Any, example: Any) -> Any:
            saved = self.tensors.get(name := jax.tree_util.keystr(path))
            if saved is None and self.header["format"] == 1:
                saved = added_since_format_1(name, example)
            if saved is None or saved.shape != np.shape(example):
                raise InputError(
                    f"the simulator or the algorithm no longer fits the checkpoint, at {name}."
                )
            return saved if isinstance(example, np.ndarray | np.generic) else saved.item()

        return learner, jax.tree.map_with_path(filled, blank)


def save(folder: Path, spec: Spec, learner: Learner, state: TrainingState) -> None:
    leaves = jax.tree.leaves_with_path(jax.device_get(state))
    tensors = {jax.tree_util.keystr(path): np.asarray(leaf, order="C") for path, leaf in leaves}
    header = {
        "format": FORMAT,
        "spec": spec.to_toml(folder),
        "horizon": learner.env_spec.horizon,
        "length": (learner.plan if learner.plan.segments else learner.env_spec).length,
        "slots": [team.slots for team in learner.env_spec.teams],
        "segmented": bool(learner.plan.segments),
        "usual": learner.plan.usual,
        "windows": len(state.windows),
        "checksum": _checksum(tensors),
    }
    write(folder / LATEST, pack(header, tensors), keep_old_as=folder / PREVIOUS)


def load(folder: Path) -> Checkpoint | None:
    """The newest that is whole."""
    damaged = None
    for path in filter(Path.exists, (folder / LATEST, folder / PREVIOUS)):
        try:
            header, tensors = unpack(path, FORMAT)
            if header.get("checksum") != _checksum(tensors):
                raise Damaged(f"{path} is damaged: its checksum is wrong.")
        except Damaged as error:
            damaged = damaged or error
            continue
        if damaged:
            print(f"tailbound: {LATEST} is damaged; going on from {PREVIOUS}.", file=sys.stderr)
            # The next save would otherwise put the damaged one in reserve.
            (folder / LATEST).replace(folder / "checkpoint.damaged")
        return Checkpoint(
            header, from_format_1(tensors) if header["format"] == 1 else tensors, folder
        )
    if damaged:
        raise damaged
    return None


def _checksum(tensors: Mapping[str, Array]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].tobytes(), total)
    return total
