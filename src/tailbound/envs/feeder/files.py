"""Open a user's file."""

from pathlib import Path

from tailbound.errors import InputError

LARGEST_FILE = 200_000_000  # bytes


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is larger than {LARGEST_FILE // 10**6} MB.")
        return path.read_text("utf-8-sig", errors)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV or JSON in UTF-8.") from None
