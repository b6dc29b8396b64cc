"""A pipeline as it was declared: parsed and checked, but with no table read and no task made."""

from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from steps.attempt import Kind
from workflow.model import limits
from workflow.model.errors import Position
from workflow.model.names import PRIVATE, qualified
from workflow.model.software import Software
from workflow.model.staging import Runner
from workflow.model.task import Output, PythonCode
from workflow.yaml.syntax.document import Entries
from workflow.yaml.syntax.params import Param
from workflow.yaml.syntax.placeholders import Placeholder, Template, Term
from workflow.yaml.syntax.when import Gate, When

Tree = Template | list["Tree"] | dict[str, "Tree"]
# Names, each with the place where it is written.
Named = dict[str, Position]


class DeclaredOutput(Output, frozen=True, kw_only=True):
    """An entry of a step's `out`."""

    # One, unless it is a list of files that are named.
    paths: tuple[Template, ...]


class DeclaredStep(Struct, eq=False):
    """A step's keys, parsed. `script` is its `run`, `inputs` its `in`, and `values` its `with`."""

    name: str
    position: Position
    script: Template | None = None
    function: PythonCode | None = None
    runner: Runner | None = None
    # What its script or code adds to the fingerprint.
    recipe: dict[str, str] = {}
    each: Named = {}
    # Its `when`: the part that drops rows, and the parts that read values.
    when: When | None = None
    gates: list[Gate] = []
    inputs: dict[str, Tree] = {}
    values: dict[str, Tree] = {}
    outputs: dict[str, DeclaredOutput] = {}
    kind: Kind = Kind.STANDARD
    # Whether the pipeline says `kind: generator`. A profile may change `kind`, but not this.
    is_generator: bool = False
    # By key: cpus, memory, time and so on.
    resources: dict[str, Tree] = {}
    retries: int = 0
    skips_failures: bool = False
    labels: list[str] = []
    pack: int | None = None
    after: Named = {}
    always: bool = False
    env: dict[str, Template] = {}
    secrets: Named = {}
    tools: Named = {}
    software: Software | None = None
    mpi: dict[str, Tree] | None = None
    # Of an `iterate` step: its limits by key, and what it maps over.
    iteration: dict[str, Tree] | None = None
    partitions: Tree = []
    description: str = ""
    # Its keys as they finally stand, with the profile's.
    keys: Entries = field(default_factory=lambda: Entries({}, Position("")))
    # The placeholders that its own stand for: those of a call's `with`, and of a sub-pipeline's `outputs`.
    borrowed: list[Placeholder] = []
    # Of an argument: the lists in its call's other arguments that its own must stay in step with.
    beside: list[Placeholder] = []
    # In a sub-pipeline: it runs once, and only if a task of the call needs it.
    on_demand: bool = False
    # An error in it has been reported, so its tasks are not made: they would show false ones.
    is_wrong: bool = False
    # Those of "in", "with", "out" and "each" that such an error may have left incomplete.
    doubtful: frozenset[str] = frozenset()

    def templates(self) -> Iterator[Template]:
        paths: list[Tree] = [path for output in self.outputs.values() for path in output.paths]
        scripts: list[Tree] = [self.script] if self.script else []
        trees: list[Tree] = [self.inputs, self.values, paths, self.resources, [*self.env.values()], scripts]
        return templates_in([*trees, self.mpi or {}, self.iteration or {}, self.partitions])

    def placeholders(self) -> Iterator[Placeholder]:
        """Yield the placeholders of its templates, and those for the values in its `when`."""
        for template in self.templates():
            yield from template.placeholders
        for gate in self.gates:
            yield from gate.operands

    def columns(self) -> Named:
        """Return every column that the step names, except those that it reads from another step's tasks."""
        found = dict(self.each)
        if self.when:
            found = dict.fromkeys(self.when.columns, self.when.position) | found
        for placeholder in (*self.placeholders(), *self.borrowed):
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
        placeholders = (*self.borrowed, *self.placeholders())
        named = {term.step: one.position for one in placeholders for term in one.terms if term.step}
        return named | self.after


class TableSpec(Struct, eq=False):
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
    optional: Named = {}
    where: When | None = None
    # Each is a column, or a combination of them.
    unique: list[Named] = []
    choices: dict[str, Named] = {}

    def column(self, typed: str) -> str:
        """Return the name of a column that its keys or its sheet have. In a sub-pipeline it is private."""
        return typed and qualified(typed, self.position.call, PRIVATE)


class Declaration(Struct, eq=False):
    """A whole pipeline, with its params set. Those of its sub-pipelines, their tables and their steps are among its own."""

    file: str
    name: str
    description: str
    params: dict[str, Param] = {}
    tables: dict[str, TableSpec] = {}
    steps: dict[str, DeclaredStep] = {}
    # These have keys, as steps do, but nothing to run. The `values` of a call are its sub-pipeline's `outputs`, and
    # the call named "" has the pipeline's own. An argument has one value, for the param of its name.
    calls: dict[str, DeclaredStep] = {}
    arguments: dict[str, DeclaredStep] = {}
    # Each path, with the output that goes there.
    publish: list[tuple[Template, Placeholder]] = []
    # The pipeline files that it calls.
    called: list[str] = []

    def borrowed(self, term: Term) -> Tree | None:
        """Return what a term stands for, if it is a param that a call gives by placeholders, or an output of a call."""
        if term.scope == "params" and term.name in self.arguments:
            return self.arguments[term.name].values[term.name]
        return self.calls[term.scope].values.get(term.name) if term.step in self.calls else None

    def followed(self, term: Term) -> Term:
        """Return the term that one stands for, as far as each on the way is nothing but another."""
        for _ in range(limits.NESTING):
            sole = tree.sole if isinstance(tree := self.borrowed(term), Template) else None
            if (
                not sole
                or len(sole.terms) > 1
                or sole.filters
                or sole.terms[0].many
                or sole.terms[0].conditions
            ):
                break
            term = replace(sole.terms[0], optional=term.optional or sole.terms[0].optional)
        return term


def templates_in(tree: Tree) -> Iterator[Template]:
    if isinstance(tree, Template):
        yield tree
    else:
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from templates_in(branch)
