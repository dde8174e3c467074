"""A Matplotlib figure as the content of a file."""

import io
from typing import Any


def picture(figure: Any, kind: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, **options)
    return content.getvalue()
