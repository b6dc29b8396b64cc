"""An output's path, which may hold users' text and must stay inside the task's folder."""

import posixpath
from collections.abc import Sequence

from workflow.model.errors import user_error
from workflow.model.task import Value
from workflow.yaml.syntax.placeholders import Template


def output_path(template: Template, values: Sequence[Value]) -> str:
    path = template.texts[0]
    for placeholder, value, text in zip(template.placeholders, values, template.texts[1:], strict=True):
        if not isinstance(value, str | None):
            message = f"an output's path takes one piece of text, which {placeholder.label} is not"
            raise user_error(message, placeholder.position, "use a column such as ${{ sample }}, or a param")
        path += ("%2E" * len(value) if value in (".", "..") else (value or "").replace("/", "%2F")) + text
    normal = posixpath.normpath(path)
    if not path or normal.startswith(("/", "../")) or normal == ".." or path.startswith("~/"):
        message = f'the output "{path}" is not inside the task\'s folder'
        raise user_error(message, template.position, "give a name such as out.txt; wf chooses the folder")
    return f"{normal}/" if path.endswith("/") or normal == "." else normal


def as_word(path: str) -> str:
    """As a script gets it: never mistaken for an option, and ready to have `/name` added."""
    return f"./{path}".removesuffix("/") if path.startswith("-") else path.removesuffix("/")
