"""What bash does with the words of a simple command: which it splits, evaluates or takes as names."""

import re
from collections.abc import Sequence
from itertools import dropwhile

from workflow.yaml.bash.source import HOLE, NAME, Findings, ScriptSource, Word, not_a_name

ASSIGNMENT = re.compile(rf"({NAME})(\[.*?\])?\+?=", re.DOTALL)
DECLARATIONS = {"declare", "typeset", "local", "export", "readonly"}
# Builtins whose arguments are variables' names, with the options that take some other value.
TAKE_NAMES = {"read": "dinNptu", "mapfile": "dnOsuCc", "readarray": "dnOsuCc", "unset": ""}
NAME_FOLLOWS = {"printf": "-v", "test": "-v", "[": "-v", "wait": "-p"}


def simple_command(source: ScriptSource, words: Sequence[Word]) -> None:
    """Record how a command such as `a=1 read b` uses each placeholder in its words."""
    findings = source.findings
    rest = list(words)
    while rest and ASSIGNMENT.match(rest[0].raw):
        _assignment(findings, rest.pop(0))
    if rest and re.match(rf"[A-Za-z0-9_{HOLE}]+(\[.*\])?\+?=", rest[0].raw) and _name_holes(rest[0]):
        raise not_a_name(rest[0].holes[0])
    called = list(dropwhile(lambda word: word.plain in ("builtin", "command", "-p", "--"), rest))
    name, arguments = (called[0].plain, called[1:]) if called else ("", [])
    if name in DECLARATIONS:
        _declaration(findings, name, arguments)
        return
    for word in rest:
        source.spread(word)
    if name == "let":
        findings.evaluated(index for word in arguments for index in word.holes + word.elements)
    for word in _names(name, arguments):
        variable_name(findings, word)


def variable_name(findings: Findings, word: Word) -> None:
    """Check a word that names a variable: a placeholder may be its subscript, and no other part."""
    holes = _name_holes(word)
    if holes and not re.match(rf"{NAME}\[[^=]*\](\+?=|$)", word.plain):
        raise not_a_name(holes[0])
    findings.evaluated(holes)


def _name_holes(word: Word) -> list[int]:
    return word.holes[: word.plain.partition("=")[0].count(HOLE)]


def _names(command: str, arguments: Sequence[Word]) -> list[Word]:
    """Return the arguments that a builtin such as `read` takes as the names of variables."""
    before = ["", *(word.plain for word in arguments)]
    if command in TAKE_NAMES:
        takes_value = re.compile(rf"-[a-zA-Z]*[{TAKE_NAMES[command]}{HOLE}]")
        return [
            word
            for word, previous in zip(arguments, before, strict=False)
            if not takes_value.fullmatch(previous) and not takes_value.match(word.plain.partition(HOLE)[0])
        ]
    if command == "getopts":
        return list(arguments[1:2])
    if option := NAME_FOLLOWS.get(command):
        # printf has options only before its format.
        options = arguments[:2] if command == "printf" else arguments
        return [
            word
            for word, previous in zip(options, before, strict=False)
            if previous == option or (not previous and word.plain.startswith(option))
        ]
    return []


def _assignment(findings: Findings, word: Word) -> str:
    """Record a word of the form name=value, and return the name."""
    found = ASSIGNMENT.match(word.plain)
    if not found:
        return word.plain
    findings.evaluated(word.holes[: found[0].count(HOLE)])
    findings.assigned.append((found[1], word.holes + word.elements))
    if found[2] or re.match(rf"{NAME}(\[|\+?=\()", word.raw):
        findings.arrays.add(found[1])
    return found[1]


def _declaration(findings: Findings, command: str, arguments: Sequence[Word]) -> None:
    options = "".join(word.plain for word in arguments if word.plain.startswith("-"))
    for word in arguments:
        variable_name(findings, word)
        name = _assignment(findings, word)
        if "i" in options:
            findings.integers.add(name)
        if "n" in options and command != "export":
            findings.namerefs.add(name)
        if "a" in options.lower():
            findings.arrays.add(name)
        # These read a value that looks like (...) as code, if the variable is an array.
        if not re.match(rf"{NAME}\[", word.raw) or "a" in options.lower():
            findings.declared.append((name, word.holes))
