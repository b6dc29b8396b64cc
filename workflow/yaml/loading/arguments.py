"""Setting a sub-pipeline's params from the `with` of its call."""

from workflow.model.errors import Position, Problems, suggest
from workflow.model.names import locate
from workflow.yaml.loading.step import tree_of
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, Tree, templates_in
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.params import Given, Param, Params, set_params
from workflow.yaml.syntax.placeholders import NOTHING, Placeholder, Template


def pass_arguments(
    declaration: Declaration, call: str, params: Params, values: Entries, settings: Given, problems: Problems
) -> None:
    """Give `params` the call's `values`, or the `settings` that replace them. One with placeholders becomes an argument."""
    given: Given = {
        f"{call}.{name}": (node, values.key_positions[name]) for name, node in values.entries.items()
    }
    given |= {name: one for name, one in settings.items() if not _is_empty(one[0]) or name not in given}
    for name in [name for name in given if name not in params]:
        typed, known = name.rpartition(".")[2], [one.rpartition(".")[2] for one in params]
        message = f'the pipeline that step "{call}" calls has no param "{typed}"'
        problems.add(message, given.pop(name)[1], suggest(typed, known))
    for name, (node, at) in given.items():
        tree = [] if name in settings and not _is_empty(settings[name][0]) else tree_of(node, problems)
        if isinstance(node, Entries) or not any(template.placeholders for template in templates_in(tree)):
            continue
        param = params[name]
        declaration.arguments[name] = DeclaredStep(call, at or param.position, values={name: tree})
        if (words := _fixed_words(tree, declaration.params)) is None:
            # Its `words` are then its default, for the tasks for which the argument is absent.
            param.is_late = True
            given[name] = param.default or Scalar("", node.position, is_empty=True), at
        else:
            given[name] = _as_typed(param, words, node.position), at
    waiting = {name for name, param in params.items() if param.is_late and not param.default}
    settled = {name: param for name, param in params.items() if name not in waiting}
    set_params(settled, {name: one for name, one in given.items() if name in settled}, problems)
    for name in (name for name, param in params.items() if param.is_late):
        at = declaration.arguments[name].position
        params[name].origin = f"{at.file}:{at.line}"


def _is_empty(node: Node) -> bool:
    return isinstance(node, Scalar) and node.is_empty


def _as_typed(param: Param, words: list[tuple[str, str]], at: Position) -> Node:
    """Return words, each with the folder that it starts from or "", as if they had been written at this place."""
    texts = [locate(word, base) if base and param.type in ("file", "dir") else word for word, base in words]
    items: list[Node] = [Scalar(text, at, set_by=at.file) for text in texts]
    if not items:
        return Items([], at) if param.type == "list" and not param.default else Scalar("", at, is_empty=True)
    return Items(items, at) if param.type == "list" or len(items) > 1 else items[0]


def _fixed_words(tree: Tree, params: Params) -> list[tuple[str, str]] | None:
    """Return the words that a value comes to, each with its folder; or None unless it holds only fixed params."""
    words = []
    for template in templates_in(tree):
        found = [_chosen(placeholder, params) for placeholder in template.placeholders]
        if None in found or (not template.sole and any(len(one or ()) > 1 for one in found)):
            return None
        words += (
            found[0] or [] if template.sole else [_filled(template, [one or [("", "")] for one in found])]
        )
    return words


def _filled(template: Template, values: list[list[tuple[str, str]]]) -> tuple[str, str]:
    text = "".join(before + value[0][0] for before, value in zip(template.texts, values, strict=False))
    return text + template.texts[-1], values[0][0][1] if values and not template.texts[0] else ""


def _chosen(placeholder: Placeholder, params: Params) -> list[tuple[str, str]] | None:
    for term in () if placeholder.filters else placeholder.terms:
        param = params.get(term.name) if term.scope == "params" else None
        if term.is_literal:
            return [(term.name, "")]
        if not (str(term).rstrip("?") == NOTHING or (param and not param.is_late)):
            return None
        if param and any(param.words):
            return [(word, param.base) for word in param.words]
    last = placeholder.terms[-1]
    return [] if not placeholder.filters and (last.optional or str(last) == NOTHING) else None
