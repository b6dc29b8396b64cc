"""Params: what a pipeline declares, and the values that they are given."""

import os
import shlex
from collections.abc import Iterable, Mapping

from msgspec import Struct

from steps.values import normalised, parse_truth
from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.model.names import locate, qualified
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar, folder_of


class Param(Struct):
    """A param's declaration and, once `set_params` has run, its value."""

    name: str
    position: Position
    type: str = "text"
    default: Node | None = None
    choices: tuple[str, ...] = ()
    help: str = ""
    optional: bool = False
    track: bool = True
    # Its value: no word if absent, and one unless it is a list. A file or folder is absolute.
    words: tuple[str, ...] = ()
    # The folder from which a relative path in its value starts.
    base: str = ""
    # Where its value was set.
    origin: str = "not set"
    is_wrong: bool = False
    # Of a sub-pipeline's: its value is known only for a task, so that `words` does not hold it.
    is_late: bool = False
    # It is declared by its default alone.
    is_bare: bool = False


Params = Mapping[str, Param]
# Values from `--set` or the API: text, the items of a list, or None to unset.
Typed = Mapping[str, str | list[str] | None]
# Values by name, each with the place of its name if that is in a file.
Given = dict[str, tuple[Node, Position | None]]


class AlreadyReported(Exception):
    """Raised to give up quietly on something that depends on an error that has been reported."""


def find_param(params: Params, name: str, position: Position) -> Param:
    if name not in params or params[name].position.call != position.call:
        known = [one for one, param in params.items() if param.position.call == position.call]
        raise user_error(
            f'there is no param "{name}"', position, suggest(name, known) or "add it to `params`"
        )
    return params[name]


def fixed_param(params: Params, name: str, position: Position) -> Param:
    """Return a param for a place that needs its value before any task is made."""
    if (param := find_param(params, name, position)).is_wrong:
        raise AlreadyReported
    if param.is_late:
        message = (
            f'param "{name}" must be known before the run here, but its call gives it from a column or a step'
        )
        raise user_error(message, position, "give it text, or a param, in the call's `with`")
    return param


def declare_params(section: Entries, problems: Problems) -> dict[str, Param]:
    params = {}
    for typed, node in section.entries.items():
        name = qualified(typed, (position := section.key_positions[typed]).call)
        params[name] = param = Param(name, position, is_bare=not isinstance(node, Entries))
        if isinstance(node, Entries):
            param.type = node.text("type", "text")
            param.choices = tuple(choice.text for choice in node.scalars("choices"))
            param.help = node.text("help")
            param.optional = parse_truth(node.text("optional", "false"))
            param.track = parse_truth(node.text("track", "true"))
            if not param.track and param.type not in ("file", "dir"):
                problems.add("`track` is only for a param of type file or dir", node.key_positions["track"])
            param.default = node.entries.get("default")
        else:
            param.type, param.default = "list" if isinstance(node, Items) else "text", node
        if isinstance(param.default, Scalar) and param.default.is_empty:
            param.default = None
    return params


def given_values(files: Entries, typed: Typed) -> Given:
    """Return what `--params` files and `--set` give."""
    given: Given = {name: (node, files.key_positions[name]) for name, node in files.entries.items()}
    nowhere = Position("")
    for name, value in typed.items():
        if isinstance(value, list):
            given[name] = Items([Scalar(item, nowhere) for item in value], nowhere), None
        else:
            given[name] = Scalar(value or "", nowhere, is_empty=value is None), None
    return given


def set_params(params: Params, given: Given, problems: Problems) -> None:
    """Give each param the value that was given, or else its default. Giving nothing unsets an optional one."""
    for name, (_, position) in given.items():
        if name not in params:
            problems.add(f'the pipeline has no param "{name}"', position, suggest(name, params))
    for name, param in params.items():
        node = given[name][0] if name in given else param.default
        if isinstance(node, Scalar) and node.is_empty:
            node = None if param.optional else param.default
        param.is_wrong = True
        with problems.collecting():
            _assign(param, node)
            param.is_wrong = False


def _assign(param: Param, node: Node | None) -> None:
    if node is None or (param.optional and isinstance(node, Scalar) and not node.text):
        if not param.optional:
            about = f" ({param.help})" if param.help else ""
            call, _, name = param.name.rpartition(".")
            hint = f"add `{name}` to the call's `with`" if call else f"add --set {name}=VALUE"
            message = f'param "{param.name}"{about} has no default and was not set'
            raise user_error(message, param.position, hint)
        return
    is_typed = not node.position.file
    position = param.position if is_typed else node.position
    param.origin = "--set" if is_typed else f"{position.file}:{position.line}"
    param.base = os.getcwd() if is_typed else folder_of(position)
    if isinstance(node, Scalar):
        try:
            if not (is_typed or node.set_by) and "${{" in node.text:
                raise ValueError("a param cannot hold a placeholder")
            param.words = _convert(param, node.text)
        except ValueError as error:
            raise user_error(f'param "{param.name}" cannot be "{node.text}"', position, str(error)) from None
    elif isinstance(node, Items) and param.type == "list":
        param.words = tuple(
            item.text for item in node.items if isinstance(item, Scalar) and not item.is_empty
        )
    else:
        hint = "for several, give it `type: list`"
        raise user_error(f'param "{param.name}" takes one value', position, hint)
    check_choices(param, param.words, position)


def check_choices(param: Param, words: Iterable[str], position: Position) -> None:
    if param.choices:
        allowed = {word for choice in param.choices for word in _convert_choice(param, choice)}
        if wrong := [word for word in words if word not in allowed]:
            hint = f"choose from: {', '.join(param.choices)}"
            raise user_error(f'param "{param.name}" cannot be "{wrong[0]}"', position, hint)


def _convert_choice(param: Param, choice: str) -> tuple[str, ...]:
    try:
        return (choice,) if param.type == "list" else _convert(param, choice)
    except ValueError as error:
        hint = str(error)
        raise user_error(f'"{choice}" cannot be a choice for this param', param.position, hint) from None


def _convert(param: Param, text: str) -> tuple[str, ...]:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("type it as UTF-8") from None
    match param.type:
        case "list":
            return tuple(shlex.split(text))
        case "file" | "dir":
            if not text:
                raise ValueError("give a path")
            path = locate(text, param.base)
            if os.path.isdir(path) if param.type == "file" else os.path.isfile(path):
                raise ValueError(f"it must be a {'file, not a folder' if param.type == 'file' else 'folder'}")
            return (path,)
    return (normalised(text, param.type),)
