"""A pipeline's params, as help."""

import shlex

from workflow.model.errors import Problems
from workflow.model.text import printable
from workflow.yaml.loading.pipeline import read_params, read_root
from workflow.yaml.syntax.document import Items, Scalar
from workflow.yaml.syntax.params import Param


def describe_params(path: str) -> str:
    problems = Problems()
    root = read_root(path, problems)
    params = read_params(root, problems)
    lines = [f"{root.text('name', path)}: {root.text('description')}".strip().removesuffix(":"), ""]
    lines.append("Params, for --set NAME=VALUE:" if params else "It has no params.")
    forms = {
        name: f"{name}={'|'.join(param.choices) or param.type.upper()}" for name, param in params.items()
    }
    width = max(map(len, forms.values()), default=0)
    lines += [
        f"  {forms[name]:<{width}}  {f'{param.help}  '.lstrip()}[{_default(param)}]"
        for name, param in params.items()
    ]
    return printable("\n".join(lines))


def _default(param: Param) -> str:
    if isinstance(param.default, Scalar):
        return f"default: {param.default.text}"
    if isinstance(param.default, Items):
        return f"default: {shlex.join(item.text for item in param.default.items if isinstance(item, Scalar))}"
    return "optional" if param.optional else "required"
