"""What a verdict's simulator was made of: its code, its data files and its packages."""

import ast
import hashlib
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from tailbound.envs.sources import INSTALLED, Opened, is_users

_LARGEST_READ = 200_000_000  # bytes; a larger file is known by its size and date
_MOST_FILES = 10_000
# Python's and JAX's, which come and go. The hash tells JAX's from a user's own "loads-cache".
_COMPILED = re.compile(r"(\.pyc|-[0-9a-f]{64}-(cache|atime))$")


class Fingerprint(BaseModel):
    files: dict[str, str]  # SHA-256, by path
    packages: dict[str, str]  # versions
    behaviour: str | None = None  # a digest of the simulator as built, which catches the rest
    search_path: list[str] | None = None  # where the packages of `env.python` are

    @property
    def digest(self) -> str:
        own = self.model_dump_json(exclude={"packages", "search_path"})
        return hashlib.sha256(own.encode()).hexdigest()

    def changes_on_disk(self, folder: str | None) -> list[str]:
        """The files and packages that are no longer as they were. This builds nothing."""
        files = [n for n, was in self.files.items() if _digest(Path(folder or "", n)) != was]
        return files + [
            n for n, was in self.packages.items() if _version(n, self.search_path) != was
        ]

    def others_in(self, now: Fingerprint) -> list[str]:
        """The files that `now` has in place of ours, as a copied project has outside its folder."""
        gone = {Path(name).name for name in self.files.keys() - now.files.keys()}
        known = set(self.files.values())
        return [n for n, own in now.files.items() if Path(n).name in gone and own not in known]


def take_fingerprint(
    opened: Opened, folder: str | None, behaviour: str | None, search_path: list[str] | None
) -> Fingerprint:
    """From files that the simulator is known to use, and all that their code imports or names."""
    found: set[Path] = set()
    tops: set[str] = set()
    waiting = {path for path in opened.read if not _COMPILED.search(path)}
    while waiting and len(found) < _MOST_FILES:
        path = Path(waiting.pop()).resolve()
        if not is_users(str(path)):
            inside = [n for n, part in enumerate(path.parts[:-1]) if part in INSTALLED]
            tops |= {path.parts[n + 1].partition(".")[0] for n in inside}
        elif path not in found and path.is_file():
            found.add(path)
            waiting |= (
                set(_mentioned(path, folder, {} if search_path else sys.modules))
                if path.suffix == ".py"
                else set()
            )
    # A record often has a file for each day, of which a few episodes open only some.
    kinds = Counter((path.parent, path.suffix) for path in found if path.suffix != ".py")
    for (parent, suffix), count in kinds.items():
        if count > 3 and suffix:
            found.update(sorted(parent.glob(f"*{suffix}"))[:_MOST_FILES])
    found -= {Path(path).resolve() for path in opened.written}
    names = {"tailbound", *(name for top in tops for name in _providers(top, search_path))}
    return Fingerprint(
        files=dict(sorted((_name(path, folder), _digest(path)) for path in found)),
        packages={name: _version(name, search_path) for name in sorted(names)},
        behaviour=behaviour,
        search_path=search_path,
    )


def _mentioned(source: Path, folder: str | None, loaded: Mapping[str, ModuleType]) -> Iterator[str]:
    """The modules that a file imports, and files that it names, as for a solver written in C."""
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = getattr(node, "module", None) or ""
            for name in (base, *(f"{base}.{alias.name}".lstrip(".") for alias in node.names)):
                yield str(source.parent / f"{name.replace('.', '/')}.py")
                yield getattr(loaded.get(name), "__file__", None) or ""
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words = {word.strip("\"'()[]/") for word in (node.value, *node.value.split())}
            places = {source.parent, Path(folder or source.parent)}
            named = (place / word for word in words if "." in word for place in places)
            yield from (str(p) for p in named if os.path.isfile(p) and _is_input(p))  # noqa: PTH113


def _is_input(path: Path) -> bool:
    """A script also names its specs, and the logs that it writes."""
    return path.suffix not in (".toml", ".log", ".md", ".html")


def _name(path: Path, folder: str | None) -> str:
    """Relative inside the simulator's folder, so that it can be copied or sent to a cluster."""
    return (path.relative_to(folder) if folder and path.is_relative_to(folder) else path).as_posix()


def _digest(path: Path) -> str:
    try:
        status = path.stat()
        return _content(path.resolve(), status.st_size, status.st_mtime_ns)
    except OSError:
        return "missing"


@lru_cache(_MOST_FILES)
def _content(path: Path, size: int, changed: int) -> str:
    if size > _LARGEST_READ:
        return f"{size} bytes, changed at {changed}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


_distributions = cache(metadata.packages_distributions)


def _providers(module: str, search_path: list[str] | None) -> list[str]:
    """Most packages have their module's name, which spares reading every package's list."""
    if not module.isidentifier() or module.startswith("_"):
        return []
    if _version(module, search_path) != "missing":
        return [module]
    if search_path is None:
        return _distributions().get(module, [])
    return _guest_distributions(tuple(search_path)).get(module, [])


@cache
def _guest_distributions(search_path: tuple[str, ...]) -> dict[str, list[str]]:
    providers = defaultdict(list)
    for package in metadata.distributions(path=list(search_path)):
        lines = (package.read_text("RECORD") or "").splitlines()
        for top in {re.split("[/.]", line, maxsplit=1)[0] for line in lines}:
            providers[top].append(package.name)
    return providers


def _version(name: str, search_path: list[str] | None) -> str:
    places = search_path if search_path and name != "tailbound" else sys.path
    return next((own.version for own in metadata.distributions(name=name, path=places)), "missing")
