"""A DataFrame among a spec's options: named by its digest, and kept beside the run's spec."""

import hashlib
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tailbound.core.errors import InputError, import_extra
from tailbound.core.files import write

_NAME = re.compile(r"(frame|series)-[0-9a-f]{16}\.parquet")


class Frame(str):
    """The name of its file, so that specs are compared and written as if they had no frames."""

    content: bytes

    @classmethod
    def of(cls, kind: str, content: bytes) -> Self:
        frame = cls(f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.parquet")
        frame.content = content
        return frame

    def to_pandas(self) -> Any:
        frame = import_extra("pandas").read_parquet(io.BytesIO(self.content))
        return frame.iloc[:, 0] if self.startswith("series") else frame


def with_frames(options: Mapping[str, Any], folder: Path | None) -> dict[str, Any]:
    """With a `Frame` for each DataFrame or Series, and for each name of one in `folder`."""
    return {key: _as_frame(key, value, folder) for key, value in options.items()}


def save_frames(options: Mapping[str, Any], folder: Path) -> None:
    for value in options.values():
        if isinstance(value, Frame):
            write(folder / value, value.content)


def _as_frame(key: str, value: Any, folder: Path | None) -> Any:
    if type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "to_csv"):
        kind, frame = ("series", value.to_frame()) if value.ndim == 1 else ("frame", value)
        try:
            return Frame.of(kind, frame.to_parquet())
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(f"the option '{key}' must fit in a Parquet file: {error}.") from None
    if not (folder and type(value) is str and (named := _NAME.fullmatch(value))):
        return value
    path = folder / value
    if not path.is_file() or (frame := Frame.of(named[1], path.read_bytes())) != value:
        raise InputError(f"{path}, which holds the option '{key}', is missing or was changed.")
    return frame
