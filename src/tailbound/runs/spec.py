"""A spec: read from TOML or a dictionary, changed by overrides, checked, and written back."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import Field, StrictBool, ValidationError, field_validator

from tailbound.core.errors import InputError
from tailbound.core.files import read_tables
from tailbound.core.frames import Frame, save_frames, with_frames
from tailbound.core.tables import Count, Number, Positive, Table, sentence
from tailbound.envs.spec import LONGEST_HORIZON
from tailbound.learn.settings import TrainSettings
from tailbound.risk.limits import Limit
from tailbound.risk.sizing import MOST_EPISODES

LARGEST_FILE = 1_000_000  # bytes
MOST_LIMITS = 1_000
_MOST_BASELINES = 20
_OTHER_BUDGET = {"train.steps": "train.minutes", "train.minutes": "train.steps"}


class EnvSettings(Table):
    name: str | None = None
    folder: str | None = None  # where a module is looked for first; the spec's own by default
    options: dict[str, Any] = Field(default_factory=dict)
    horizon: Annotated[Count, Field(le=LONGEST_HORIZON)] | None = None
    continuing: StrictBool | None = None
    signals: str | None = None
    scenario: str | None = None
    action_bounds: tuple[Number, Number] | None = None
    python: Annotated[str, Field(min_length=1)] | None = None
    timeout: Positive | None = None
    files: tuple[Annotated[str, Field(pattern=r"^[^/\\]")], ...] = ()

    @field_validator("action_bounds")
    @classmethod
    def _in_order(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("the low end must be under the high one.")
        return bounds


class CheckSettings(Table):
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] = 0.95
    episodes: Annotated[Count, Field(le=MOST_EPISODES)] | None = None
    holdout: Annotated[Number, Field(ge=0, lt=1)] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    baselines: Annotated[tuple[str, ...], Field(max_length=_MOST_BASELINES)] | None = None


class Spec(Table):
    env: EnvSettings = EnvSettings()
    limits: Annotated[tuple[Limit, ...], Field(max_length=MOST_LIMITS)] = ()
    train: TrainSettings = TrainSettings()
    check: CheckSettings = CheckSettings()

    @property
    def modules(self) -> list[str]:
        """The user's code that it names, each as `module:name`."""
        names = self.env.name, self.env.signals, self.train.algorithm, self.train.start_rule
        return [name for name in (*names, *(self.check.baselines or ())) if name and ":" in name]

    def named_files(self, folder: Path | None = None) -> list[Path]:
        """The files beside the spec that its options name."""
        folder = folder or Path(self.env.folder or "")
        values = [*self.env.options.values(), *self.check.options.values()]
        values = [one for v in values for one in (v if isinstance(v, list) else [v])]
        names = [v for v in values if isinstance(v, str) and not isinstance(v, Frame)]
        paths = [folder / name for name in names if not Path(name).is_absolute()]
        return list(filter(os.path.isfile, paths))  # which, unlike Path's, takes any text

    def placed(self, folder: str | None) -> Spec:
        """With its simulator in another folder."""
        return self.model_copy(update={"env": self.env.model_copy(update={"folder": folder})})

    def with_frames(self, home: Path | None) -> Spec:
        """With its DataFrames under their names, and those that it names read from `home`."""
        tables: dict[str, EnvSettings | CheckSettings] = {"env": self.env, "check": self.check}
        changes = {
            key: table.model_copy(update={"options": with_frames(table.options, home)})
            for key, table in tables.items()
            if table.options
        }
        return self.model_copy(update=changes)

    def save_frames(self, home: Path) -> None:
        for table in (self.env, self.check):
            save_frames(table.options, home)

    def to_toml(self, home: Path | None = None) -> str:
        """For a file in the folder `home`, from which the simulator's folder is then counted."""
        folder = self.env.folder
        if home and folder:
            folder = Path(os.path.relpath(folder, home.resolve())).as_posix()
        tables = self.placed(folder).model_dump(exclude_none=True)
        if home and self.train.start_from and not self.train.start_rule:
            tables["train"]["start_from"] = Path(
                os.path.relpath(self.train.start_from, home)
            ).as_posix()
        try:
            return tomli_w.dumps(tables)
        except TypeError as error:
            raise InputError(f"the options must fit in a TOML file: {error}.") from None


type SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


def load_spec(source: SpecLike, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Overrides have dotted keys, such as `train.steps` or `limits[0].at_most`."""
    folder, home = Path.cwd(), None
    if isinstance(source, Spec):
        tables = source.model_dump(exclude_none=True, exclude_unset=True)
    elif isinstance(source, Mapping):
        tables = copy.deepcopy(dict(source))
    else:
        tables = read_tables(Path(source), "TOML", LARGEST_FILE)
        folder = home = Path(source).absolute().parent
    for key, value in (overrides or {}).items():
        if (
            key in _OTHER_BUDGET
            and value is not None
            and _OTHER_BUDGET[key] not in (overrides or {})
        ):
            _override(tables, _OTHER_BUDGET[key], None)
        _override(tables, key, value)
    try:
        spec = Spec.model_validate(tables)
    except ValidationError as error:
        raise InputError(sentence(error)) from None
    spec = spec.with_frames(home)
    beside, folder = folder, (folder / (spec.env.folder or "")).resolve()
    if spec.train.start_from and not spec.train.start_rule:
        places = (base / spec.train.start_from for base in (Path.cwd(), beside))
        start = str(next(filter(Path.is_dir, places), Path(spec.train.start_from)).absolute())
        spec = spec.model_copy(
            update={"train": spec.train.model_copy(update={"start_from": start})}
        )
    named = spec.modules or spec.named_files(folder)
    return spec.placed(str(folder)) if named or spec.env.folder else spec


def parse_override(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or a bare word."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as train.steps=1e6, not '{text}'.")
    return key.strip(), _parse_value(value)


def parse_values(text: str) -> tuple[str, list[Any]]:
    """`KEY=A,B,C`."""
    key, equals, values = text.partition("=")
    if not (equals and values.strip()):
        raise InputError(f"--vary takes KEY=A,B,C, such as train.steps=1e5,1e6, not '{text}'.")
    listed = _parse_value(f"[{values}]")
    if not isinstance(listed, list):  # Bare words are no TOML.
        listed = [_parse_value(word) for word in values.split(",")]
    return key.strip(), listed


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def _override(tables: dict[str, Any], key: str, value: Any) -> None:
    parts = re.findall(r"[^.\[\]]+", key)
    place: Any = tables
    for depth, part in enumerate(parts):
        if isinstance(place, list) and part.isdecimal() and int(part) < len(place):
            part = int(part)
        elif not isinstance(place, dict):
            raise InputError(f"cannot set {key}: {'.'.join(parts[:depth])} has no entry '{part}'.")
        if depth == len(parts) - 1:
            place[part] = value
            return
        inner = place.get(part, {}) if isinstance(place, dict) else place[part]
        if isinstance(inner, Table):
            inner = inner.model_dump(exclude_none=True)
        place[part] = list(inner) if isinstance(inner, tuple) else inner
        place = place[part]
    raise InputError(f"cannot set '{key}', which names no key.")
