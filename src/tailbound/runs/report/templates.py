"""The pages' templates, which escape all text."""

from typing import Any


def template(name: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader("tailbound.runs.report", "")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name)
