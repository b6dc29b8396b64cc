"""Which names a shell was after when it listed a folder: the patterns in the scripts that it ran."""

import glob
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

# How wf gives a script its placeholders' values, and how the script refers to them.
_ASSIGNMENT = re.compile(r"^_wf(\d+)=\((.*)\)$", re.MULTILINE)
_REFERENCE = re.compile(r"""\$\{_wf(\d+)(?:\[@\]|-|\+"\$_wf\d+")?\}""")
_COMMAND_OUTPUT = re.compile(r"\$\([^()]*\)|`[^`]*`")
_UNKNOWN = re.compile(r"\$\{[^}]*\}|\$[\w@*]+|\{[^{}]*\}|^~")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s;|&<>()="'])+""")
# With one of these, a word does not say what it matches.
_OPAQUE = re.compile(r"\b(extglob|nocaseglob|dotglob|eval)\b")
_ANY = "\1"


def patterns_in(script: str) -> list[tuple[str, str]]:
    """Return, for each wildcard in a script's words, patterns for the folder that it lists and for the names."""
    if _OPAQUE.search(script):
        return [("*", "*"), ("*", ".*")]
    values = {}
    for number, words in _ASSIGNMENT.findall(script):
        with suppress(ValueError):
            (values[number],) = shlex.split(words)
    script, count = _ASSIGNMENT.sub("", script), 1
    inner: list[str] = []
    while count:
        inner += (found.strip("`$()") for found in _COMMAND_OUTPUT.findall(script))
        script, count = _COMMAND_OUTPUT.subn(_ANY, script)
    found = []
    for word in _WORD.findall("\n".join([script, *inner])):
        # Values go in last, so that nothing in them is taken for syntax.
        word = _UNKNOWN.sub(_ANY, _REFERENCE.sub("\2\\1\2", word)).replace('"', "").replace("'", "")
        written = word.split("/")
        for at in (at for at, part in enumerate(written) if re.search(r"[*?[]", part)):
            filled = re.sub(
                "\2(\\d+)\2", lambda one: glob.escape(values.get(one[1], _ANY)), "/".join(written[: at + 1])
            )
            folder, _, name = filled.replace(_ANY, "*").rpartition("/")
            is_known = folder.startswith(("/", "*")) and not re.search(r"/\.\.?(/|$)|//|/$", folder)
            found.append((folder if is_known else "*", name))
    return found


def patterns_for(folder: str, patterns: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Return those of the patterns for names that could have been tried in this folder."""
    return tuple(sorted({name for where, name in patterns if fnmatchcase(folder, where)}))
