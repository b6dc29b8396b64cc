"""Inferring what a task was looking for, which the log does not say: its glob patterns and its search paths.

A new file that matches a pattern, or that comes earlier on a search path, would change what the task uses.
"""

import glob
import os
import re
import shlex
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from steps.files import read_start
from steps.observing.places import Place, place_of, python_package

# How wf gives a script its placeholders' values, and how the script refers to them.
_ASSIGNMENT = re.compile(r"^_wf(\d+)=\((.*)\)$", re.MULTILINE)
_REFERENCE = re.compile(r"""\$\{_wf(\d+)(?:\[@\]|-|\+"\$_wf\d+")?\}""")
_COMMAND_OUTPUT = re.compile(r"\$\([^()]*\)|`[^`]*`")
_UNKNOWN = re.compile(r"\$\{[^}]*\}|\$[\w@*]+|\{[^{}]*\}|^~")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s;|&<>()="'])+""")
# With one of these, a word does not say what it matches.
_OPAQUE = re.compile(r"\b(extglob|nocaseglob|dotglob|eval)\b")
_ANY = "\1"
_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_R_CODE = re.compile(r".*/([^/]+)/R/\1\.rdb")
_USERS_R_LIBRARY = re.compile(r".*/R/[^/]+-library/[\d.]+")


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
            start = "/".join(written[: at + 1])
            filled = re.sub("\2(\\d+)\2", lambda one: glob.escape(values.get(one[1], _ANY)), start)
            folder, _, name = filled.replace(_ANY, "*").rpartition("/")
            is_known = folder.startswith(("/", "*")) and not re.search(r"/\.\.?(/|$)|//|/$", folder)
            found.append((folder if is_known else "*", name))
    return found


def patterns_for(folder: str, patterns: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Return those of the patterns for names that could have been tried in this folder."""
    return tuple(sorted({name for where, name in patterns if fnmatchcase(folder, where)}))


def missed_on_the_way(missed: Iterable[str], used: Sequence[str]) -> Iterator[str]:
    """Yield the missed paths that were tries at a file, or an R package, that was then found elsewhere."""
    names = {os.path.basename(path) for path in used}
    packages = {found[1] for path in used if (found := _R_CODE.fullmatch(path))}
    for path in missed:
        folder, name = os.path.split(path)
        if name in names or name in packages or os.path.basename(folder) in packages:
            yield path
        elif _USERS_R_LIBRARY.fullmatch(path):
            yield from (f"{path}/{package}" for package in packages)


def earlier_python_modules(
    folders: Iterable[str], used: Sequence[str], scripts: Iterable[str]
) -> Iterator[str]:
    """Yield where each module that was imported, or that `scripts` try to import, would have been found earlier.

    `folders` are those that Python's import system looked in, in order.
    """
    searched = [
        folder
        for folder in dict.fromkeys(folders)
        if (folder.endswith("-packages") or place_of(folder) is Place.DATA)
        and not os.path.exists(f"{folder}/__init__.py")
    ]
    imported = (path for path in used if place_of(path) is Place.PYTHON_PACKAGE)
    modules = {python_package(path)[1].partition(".")[0] for path in imported}
    for script in scripts:
        modules.update(_IMPORT.findall(read_start(script)))
    for module in sorted(modules - sys.stdlib_module_names - {"steps"}):
        for folder in searched:
            if os.path.exists(f"{folder}/{module}") or os.path.exists(f"{folder}/{module}.py"):
                break
            yield from (f"{folder}/{module}.py", f"{folder}/{module}/__init__.py")


def path_files_leading_to(sources: Sequence[str], read: Iterable[str], in_this_python: bool) -> Iterator[str]:
    """Yield the .pth files and editable installs' finders that name the folder of one of these Python files."""
    files = [path for path in read if path.endswith(".pth") or "/__editable__" in path]
    for folder in filter(os.path.isdir, site.getsitepackages()) if in_this_python else ():
        names = (name for name in os.listdir(folder) if re.fullmatch(r"__editable__.*|.*\.pth", name))
        files += (f"{folder}/{name}" for name in names)
    for file in files:
        named = re.findall(r"^/.+$|(?<=['\"])/[^'\"]+", read_start(file), re.MULTILINE)
        if any(source.startswith((f"{path}/", f"{path}.py")) for path in named for source in sources):
            yield file
