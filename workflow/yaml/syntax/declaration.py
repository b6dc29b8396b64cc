"""A pipeline as it was declared: parsed and checked, but with no table read and no task made."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from steps.attempt import Kind
from workflow.model.errors import Position
from workflow.model.software import Software
from workflow.model.task import Output, PythonCode
from workflow.yaml.syntax.document import Entries
from workflow.yaml.syntax.params import Param
from workflow.yaml.syntax.placeholders import Placeholder, Template
from workflow.yaml.syntax.when import When

Tree = Template | list["Tree"] | dict[str, "Tree"]
# Names, each with the place where it is written.
Named = dict[str, Position]


@dataclass(frozen=True)
class DeclaredOutput(Output):
    """An entry of a step's `out`."""

    path: Template = field(kw_only=True)


@dataclass(eq=False)
class DeclaredStep:
    """A step's keys, parsed. `script` is its `run`, `inputs` its `in`, and `values` its `with`."""

    name: str
    position: Position
    script: Template | None = None
    function: PythonCode | None = None
    # What its script or code adds to the fingerprint.
    recipe: dict[str, str] = field(default_factory=dict)
    each: Named = field(default_factory=dict)
    when: When | None = None
    inputs: dict[str, Tree] = field(default_factory=dict)
    values: dict[str, Tree] = field(default_factory=dict)
    outputs: dict[str, DeclaredOutput] = field(default_factory=dict)
    kind: Kind = Kind.STANDARD
    # Whether the pipeline says `kind: generator`. A profile may change `kind`, but not this.
    is_generator: bool = False
    # By key: cpus, memory, time, queue, hosts, native.
    resources: dict[str, Tree] = field(default_factory=dict)
    retries: int = 0
    pack: int | None = None
    after: Named = field(default_factory=dict)
    always: bool = False
    env: dict[str, Template] = field(default_factory=dict)
    secrets: Named = field(default_factory=dict)
    tools: Named = field(default_factory=dict)
    software: Software | None = None
    mpi: dict[str, Tree] | None = None
    # Of an `iterate` step: its limits by key, and what it maps over.
    iteration: dict[str, Tree] | None = None
    partitions: Tree = field(default_factory=list)
    description: str = ""
    # An error in it has been reported, so its tasks are not made: they would show false ones.
    is_wrong: bool = False
    # Those of "in", "with", "out" and "each" that such an error may have left incomplete.
    doubtful: frozenset[str] = frozenset()

    def templates(self) -> Iterator[Template]:
        paths: list[Tree] = [output.path for output in self.outputs.values()]
        scripts: list[Tree] = [self.script] if self.script else []
        trees: list[Tree] = [self.inputs, self.values, paths, self.resources, [*self.env.values()], scripts]
        return templates_in([*trees, self.mpi or {}, self.iteration or {}, self.partitions])

    def placeholders(self) -> Iterator[Placeholder]:
        for template in self.templates():
            yield from template.placeholders

    def columns(self) -> Named:
        """Return every column that the step names, except those that it reads from another step's tasks."""
        found = dict(self.each)
        if self.when:
            found = dict.fromkeys(self.when.columns, self.when.position) | found
        for placeholder in self.placeholders():
            for term in placeholder.terms:
                names = [term.name] if term.is_column else []
                for condition in term.conditions:
                    names.append(condition.column)
                    if condition.name and not condition.name.startswith("params."):
                        names.append(condition.name)
                for name in names:
                    found.setdefault(name, placeholder.position)
        return found

    def upstream(self) -> Named:
        """Return the steps that this one names, in placeholders or in `after`."""
        named = {term.step: one.position for one in self.placeholders() for term in one.terms if term.step}
        return named | self.after


@dataclass(eq=False)
class TableSpec:
    """A table's keys, parsed."""

    name: str
    position: Position
    # The table's keys, for `file`, `values` and `glob`, which are read by their own modules.
    keys: Entries
    paths: Named
    columns: Named | None
    number: dict[str, Named]
    rename: dict[str, str]
    section: str | None
    partial: bool
    has_header: bool = True


@dataclass(eq=False)
class Declaration:
    """A whole pipeline file, with its params set."""

    file: str
    name: str
    description: str
    params: dict[str, Param]
    tables: dict[str, TableSpec]
    steps: dict[str, DeclaredStep]


def templates_in(tree: Tree) -> Iterator[Template]:
    if isinstance(tree, Template):
        yield tree
    else:
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from templates_in(branch)
