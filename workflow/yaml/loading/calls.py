"""Fitting the steps of sub-pipelines to their calls: the keys that they gain, and the `when` and `after` that they share.

A step gains the `each` of a call if it uses, directly or not, a column or a keyed step of that call's own pipeline.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from workflow.model.errors import Problems
from workflow.model.names import PRIVATE, with_callers
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, Named, TableSpec, templates_in
from workflow.yaml.syntax.document import Scalar
from workflow.yaml.syntax.placeholders import Placeholder, Term, parse_template
from workflow.yaml.syntax.when import conjoined


class _Member(Struct, eq=False):
    """A step, a call, an argument or a written table, with the calls that it is in, outermost first."""

    calls: list[str]
    # The members that it uses, and those of its calls with whose keys it varies.
    uses: "list[_Member]" = []
    varies: set[str] = set()


def fit_to_calls(declaration: Declaration) -> None:
    """Give each step, call and argument what it inherits from the calls around it, and set `on_demand` and `borrowed`.

    It inherits `each`, `when`, `after`, `on_failure` and errors.
    """
    calls = {name: call for name, call in declaration.calls.items() if name}
    inside = {step: _calls_around(name) for name, step in declaration.steps.items()}
    inside |= {call: with_callers(name) for name, call in calls.items()}
    inside |= {argument: with_callers(argument.name) for argument in declaration.arguments.values()}
    for step in (*declaration.steps.values(), *calls.values()):
        step.after = _with_steps(step.after, declaration)
    variation = _Variation(declaration, inside)
    own = {call: (call.each, call.when, call.gates) for call in calls.values()}
    for step, names in inside.items():
        varies, around = (
            variation.members[step].varies,
            [calls[name] for name in names if calls[name] is not step],
        )
        gained = {column: at for call in around if call.name in varies for column, at in own[call][0].items()}
        step.each, step.when = gained | step.each, conjoined([*(own[call][1] for call in around), step.when])
        for call in around:
            step.is_wrong |= call.is_wrong
            step.doubtful |= call.doubtful & {"each"}
            if step.name in declaration.steps:
                step.after, step.skips_failures = (
                    call.after | step.after,
                    step.skips_failures or call.skips_failures,
                )
            if call.name in varies or not variation.has_keyed_gate(call):
                step.gates = [*own[call][2], *step.gates]
            else:
                step.on_demand = True
    for argument in declaration.arguments.values():
        gathered = {
            term.scope for one in argument.placeholders() for term in one.terms if term.many
        } & calls.keys()
        others = (
            other for other in declaration.arguments.values() if gathered and other.name == argument.name
        )
        lists = (one for other in others for one in other.placeholders())
        argument.beside = [
            one for one in lists if any(term.many and term.scope in gathered for term in one.terms)
        ]
    for step in inside:
        step.borrowed = list(_borrowed(step, declaration))


def _calls_around(step: str) -> list[str]:
    return with_callers(step)[:-1]


def _with_steps(after: Named, declaration: Declaration) -> Named:
    """Return the names in `after`, with the steps of each call in place of it."""
    found: Named = {}
    for name, at in after.items():
        members = [step for step in declaration.steps if name in _calls_around(step)]
        found |= dict.fromkeys(members or [name], at)
    return found


def _borrowed(step: DeclaredStep, declaration: Declaration) -> Iterator[Placeholder]:
    waiting, seen = list(step.placeholders()), set[tuple[str, str]]()
    for placeholder in waiting:
        for term in placeholder.terms:
            if (term.scope, term.name) not in seen:
                seen.add((term.scope, term.name))
                found = [
                    one
                    for template in templates_in(declaration.borrowed(term) or [])
                    for one in template.placeholders
                ]
                if term.scope == "params" and term.name in declaration.arguments:
                    found += declaration.arguments[term.name].beside
                if term.step in declaration.calls:
                    found += [one for gate in declaration.calls[term.scope].gates for one in gate.operands]
                waiting += found
                yield from found


class _Variation:
    """Works out with which of its calls' keys each step, call and argument varies."""

    def __init__(self, declaration: Declaration, inside: dict[DeclaredStep, list[str]]) -> None:
        self._declaration = declaration
        self.members = {step: _Member(names) for step, names in inside.items()}
        self._tables: dict[str, list[_Member]] = {}
        # What a call's own key and `when` use, which whatever varies with it uses too.
        self._keys = {name: _Member(with_callers(name), varies={name}) for name in declaration.calls if name}
        self._has_keyed_gate: dict[DeclaredStep, bool] = {}
        written = [self._table(spec) for spec in declaration.tables.values() if spec.position.call]
        for name, key in self._keys.items():
            call = declaration.calls[name]
            self._use_columns(key, [*call.each, *(call.when.columns if call.when else ())])
            self._use(key, self._gate_terms(call))
            self._use(probe := _Member(key.calls), self._gate_terms(call))
            self._has_keyed_gate[call] = bool(call.each) and name in probe.varies
            self.members[call].varies.add(name)
        needed = {name for step in declaration.steps.values() for name in step.upstream()}
        for step, member in self.members.items():
            self._use(member, [term for one in step.placeholders() for term in one.terms])
            self._use_columns(member, list(step.columns()))
            if step.name in declaration.steps:
                self._use(member, [Term(name, "") for name in step.after])
            for call in (declaration.calls[name] for name in member.calls):
                # If no other step would decide whether it runs, the call's `when` must.
                if not self._has_keyed_gate[call] or (
                    step.name in declaration.steps and step.name not in needed
                ):
                    self._use(member, self._gate_terms(call))
        self._spread([*self.members.values(), *written, *self._keys.values()])

    def has_keyed_gate(self, call: DeclaredStep) -> bool:
        """Return whether a call's `when` reads a value that differs between its keys."""
        return self._has_keyed_gate[call]

    def _gate_terms(self, call: DeclaredStep) -> list[Term]:
        return [one.terms[0] for gate in call.gates for one in gate.operands]

    def _table(self, spec: TableSpec) -> _Member:
        member, globs = _Member(with_callers(spec.position.call)), spec.keys.section("glob").entries
        sources = [*spec.keys.scalars("file"), *spec.keys.scalars("glob")]
        sources += [node for node in globs.values() if isinstance(node, Scalar)]
        templates = [parse_template(source, Problems()) for source in sources]
        self._use(
            member, [term for template in templates for one in template.placeholders for term in one.terms]
        )
        typed = [
            name for template in templates for name in re.findall(r"\{([\w-]+)\}", "".join(template.texts))
        ]
        typed += ["path"] if spec.keys.scalar("glob") else []
        for column in (
            *map(spec.column, typed),
            *globs,
            *(spec.columns or ()),
            *spec.paths,
            *spec.optional,
            *spec.rename,
            *spec.number,
        ):
            self._tables.setdefault(column, []).append(member)
        return member

    def _use(self, member: _Member, terms: list[Term]) -> None:
        declaration = self._declaration
        for term in terms:
            if term.is_column:
                self._use_columns(member, [term.name])
            elif (term.scope, term.name) == ("task", "name"):
                member.varies.update(member.calls)
            elif term.scope == "params" and term.name in declaration.arguments:
                member.uses.append(self.members[declaration.arguments[term.name]])
            elif term.step and (step := declaration.steps.get(term.step) or declaration.calls.get(term.step)):
                member.uses.append(self.members[step])
                if step.each:
                    self._reach_out(member, step.name.rpartition(".")[0])
            given = (one.name for one in term.conditions if one.name and not one.name.startswith("params."))
            self._use_columns(member, list(given))

    def _use_columns(self, member: _Member, columns: list[str]) -> None:
        for column in columns:
            member.uses += self._tables.get(column, ())
            self._reach_out(member, column.rpartition(PRIVATE)[0])

    def _reach_out(self, member: _Member, owner: str) -> None:
        """Note that a member uses a column or a keyed step of the call `owner`, or with "" of the pipeline itself.

        It then varies with the one of its calls that is directly inside `owner`, if it has one.
        """
        if not owner or owner in member.calls:
            depth = member.calls.index(owner) + 1 if owner else 0
            member.varies.update(member.calls[depth : depth + 1])

    def _spread(self, members: list[_Member]) -> None:
        has_grown = True
        while has_grown:
            has_grown = False
            for member in members:
                used = [*member.uses, *(self._keys[name] for name in member.varies)]
                if (
                    more := {name for one in used for name in one.varies if name in member.calls}
                    - member.varies
                ):
                    member.varies |= more
                    has_grown = True
