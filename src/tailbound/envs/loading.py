"""Find the function that `env.name` names, and call it with the spec's options."""

from __future__ import annotations

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from tailbound.core.errors import InputError, import_extra, suggest, users_code
from tailbound.envs.sources import is_users
from tailbound.workers import worker

BUILT_IN = {
    "particles": "tailbound.envs.particles:Particles",
    "swarm": "tailbound.envs.swarm:Swarm",
    "feeder": "tailbound.envs.feeder:Feeder",
}
_PACKAGE = "_beside_spec_"

_imported: dict[str, tuple[Path, str, bytes | None]] = {}  # each module's folder, file and source


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A user's annotations may name what only a type checker imports."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def find_function(name: str, folder: Path | None) -> Callable[..., Any]:
    """The `module:function` that `name` stands for, looked for in `folder` first."""
    folder = folder and folder.resolve()
    if name in BUILT_IN:
        name, folder = BUILT_IN[name], None
    module_name, colon, function_name = name.partition(":")
    if not colon:
        raise InputError(
            f"'{name}' is neither built in nor of the form module:function; "
            + suggest(name, BUILT_IN)
        )
    if module_name.endswith(".py") or not all(map(str.isidentifier, module_name.split("."))):
        raise InputError(f"'{name}' must be module:function, with no folder and no .py.")
    with users_code(f"importing '{module_name}'"):
        module = _import(module_name, folder)
    function = getattr(module, function_name, None)
    if not callable(function):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(
            f"'{module_name}' has no function '{function_name}'; {suggest(function_name, public)}"
        )
    return function


def build(given: Any, options: Mapping[str, Any], folder: str | None = None) -> Any:
    """The simulator, from a function that makes it or from itself."""
    if not isinstance(given, type) and (hasattr(given, "step") or not callable(given)):
        if options:
            raise InputError("options cannot change a finished simulator; pass its class as env=.")
        return given
    # A spec holds a DataFrame as a `Frame`, which is text too.
    options = {
        k: v.to_pandas() if isinstance(v, str) and hasattr(v, "to_pandas") else v
        for k, v in options.items()
    }
    paths = {
        key: str(Path(folder, options[key]))
        for key in getattr(given, "path_options", ())
        if folder and isinstance(options.get(key), str) and Path(folder, options[key]).is_file()
    }
    return _call_with_options(given, {**options, **paths})


def _call_with_options(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    signature = signature_of(function)
    if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        for key in options:
            if key not in signature.parameters:
                raise InputError(
                    f"the simulator has no option '{key}'; {suggest(key, signature.parameters)}"
                )
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(f"env.options: {error}.") from None
    return function(**options)


def _import(name: str, folder: Path | None) -> ModuleType:
    full_name = name
    importlib.invalidate_caches()
    if folder and importlib.machinery.PathFinder.find_spec(name.split(".")[0], [str(folder)]):
        full_name = f"{_package_for(folder)}.{name}"
        _forget_stale(folder)
    before = set(sys.modules)
    try:
        module = (importlib.import_module if worker.guest else import_extra)(full_name)
    except ModuleNotFoundError as error:
        if not f"{full_name}.".startswith(f"{error.name}."):
            raise  # The module was found, and one of its own imports failed.
        raise InputError(f"there is no module '{name}' in {folder} or installed.") from None
    finally:
        for new in sys.modules.keys() - before:
            file = getattr(sys.modules[new], "__dict__", {}).get("__file__") or ""
            if folder and is_users(file) and Path(file).is_relative_to(folder):
                _imported[new] = folder, file, _stamp(file)
    if full_name != name:
        # A vector of simulators sends their class to processes that lack our name for its module.
        with suppress(ImportError):
            importlib.import_module("cloudpickle").register_pickle_by_value(module)
    return module


def _stamp(file: str) -> bytes | None:
    return Path(file).read_bytes() if Path(file).exists() else None


def _forget_stale(folder: Path) -> None:
    """A program that runs on must not judge the code from before an edit, or another folder's."""
    edited = any(_stamp(file) != was for _, file, was in _imported.values())
    for name, (home, _, _) in list(_imported.items()):
        if edited or (home != folder and not name.startswith(_PACKAGE)):
            sys.modules.pop(name, None)
            del _imported[name]
    # For the module's own imports of its neighbours.
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _package_for(folder: Path) -> str:
    """A package of its own for each folder, so that two folders' `sim.py` are never confused."""
    name = _PACKAGE + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return name
