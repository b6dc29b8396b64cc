"""Finding what code names: inherited variables, absolute paths and commands."""

import os
import re
from collections.abc import Collection
from functools import cached_property

from msgspec import Struct

from steps.files import read_start
from steps.processes import OF_ONE_HOST
from steps.threads import THREAD_VARIABLES
from workflow.model.task import Step

# These differ between hosts, logins and jobs, say nothing of the analysis, or must not be stored at all.
_PASSED_OVER = (
    rf"{OF_ONE_HOST}|HOME|USER|USERNAME|LOGNAME|SHELL|MAIL|TERM|TERM(INFO|CAP|_PROGRAM)|TMUX(_PANE)?|STY|LANG|LANGUAGE|LC_\w+|PS\d"
    r"|PATH|MANPATH|LD_(LIBRARY_PATH|PRELOAD)|XDG_\w+|WF_\w+|_wf\w*|BASH\w*|RANDOM|SECONDS|LINENO|PPID|E?UID|IFS|OSTYPE|COLUMNS"
    r"|LINES|PIPESTATUS|FUNCNAME|REPLY|OPT(ARG|IND)|CONDA_\w+|VIRTUAL_ENV|MODULE(PATH|SHOME|S_\w+)|LOADEDMODULES|LMOD_\w+"
    r"|(SLURM|SLURMD|SGE|PBS|LSB|LSF|OMPI|PMIX?)_\w+|JOB_(ID|NAME)|NSLOTS|NHOSTS|QUEUE|PE_HOSTFILE|\w+_NUM_THREADS"
    rf"|{'|'.join(THREAD_VARIABLES)}"
    r"|(?i:\w*_proxy|(\w*_)?(token|secret|password|passwd|passphrase|credentials?|(api|access|private)_?key)(_\w*)?)"
)
_NAME = r"([A-Za-z_]\w*)"
_EXPANDED = re.compile(rf"\$\{{?[#!]?{_NAME}")
_LOOKED_UP = re.compile(
    rf"""(?:(?:environb?(?:\.\w+)?|getenv|ENVIRON|ENV(?:\.fetch)?)\s*[\[({{]\s*b?["']?|printenv\s+){_NAME}"""
)
# Code with one of these may name a variable anywhere.
_INDIRECT = re.compile(r"environ|getenv|use Env|\$\([A-Z_]+\)|\(\(|\$\{!|\[\[ -v ")
_WORD = re.compile(r"[\w.+-]+")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_PATH = re.compile(r"""(?<![\w./}):-])(?:~|\$HOME|\$\{HOME\})?/[^\s"'`;|&<>(){}$*?,:]+""")
_QUOTED_PATH = re.compile(r"""(["'])(/[^"'\n$]+)\1""")
_SCRIPT_SUFFIXES = (
    ".sh",
    ".bash",
    ".py",
    ".R",
    ".r",
    ".Rmd",
    ".pl",
    ".pm",
    ".awk",
    ".rb",
    ".jl",
    ".mk",
    "akefile",
)
_LISTS = re.compile(
    r"\b(ls|find|du|tar|rsync|dirname|i?r?glob|listdir|scandir|iterdir|walk|list\.files|opendir)\b"
)


def variables_in(code: str, is_shell: bool, inherited: Collection[str]) -> set[str]:
    """Return the variables that code reads from its environment. One in lower case counts only if it is set."""
    code = _COMMENT.sub("", code)
    names = set(_LOOKED_UP.findall(code))
    if is_shell:
        names.update(_EXPANDED.findall(code))
    if _INDIRECT.search(code):
        names.update(word for word in re.findall(_NAME, code) if word in inherited and word.isupper())
    return {
        name
        for name in names
        if (name.isupper() or name in inherited)
        and not re.fullmatch(_PASSED_OVER, name)
        and not (is_shell and _is_set_first(name, code))
    }


def _is_set_first(name: str, script: str) -> bool:
    """Return whether a script's first mention of a variable always gives it a value of the script's own."""
    first = re.search(rf"^.*\b{name}\b.*", script, re.MULTILINE)
    assert first
    start = r"(?:^|;\s*)(?:(?:export|local|readonly|declare)\s+)?"
    sets = re.search(rf"{start}{name}=([^;]*)|\b(?:for|read(?:\s+-\w+)*(?:\s+\w+)*)\s+{name}\b()", first[0])
    if not sets or re.search(rf"\$\{{?{name}\b", first[0][: sets.start()] + (sets[1] or "")):
        return False
    return sets[1] is None or not re.search(r"\b(then|else)\b", first[0][: sets.start()])


def variables_in_file(path: str, inherited: Collection[str], is_program: bool) -> set[str]:
    """Return the variables that a script file reads; none for any other file."""
    if not (is_program or path.endswith(_SCRIPT_SUFFIXES)):
        return set()
    content = read_start(path)
    if not (content.startswith("#!") or path.endswith(_SCRIPT_SUFFIXES)):
        return set()
    return variables_in(content, path.endswith("sh") or bool(re.match(r"#!.*sh\b", content)), inherited)


def paths_in(text: str) -> list[str]:
    """Return the absolute paths that are typed in a text, with `~` and `$HOME` expanded."""
    found = [*_PATH.findall(text), *(path for _, path in _QUOTED_PATH.findall(text))]
    return [os.path.normpath(os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", path))) for path in found]


class Mentions(Struct, eq=False, dict=True):
    """What a step's script or Python code names."""

    step: Step

    @cached_property
    def paths(self) -> list[str]:
        return paths_in(_COMMENT.sub("", self.step.code))

    @cached_property
    def words(self) -> set[str]:
        return {*_WORD.findall(_COMMENT.sub("", self.step.code)), *self.step.tools}

    @cached_property
    def may_list(self) -> bool:
        """Whether the code itself may list a folder, or hand an input's folder to a program."""
        return bool(self.step.function or _LISTS.search(self.step.code))

    def sets(self, variable: str) -> bool:
        """Return whether the script gives a variable a value of its own, before anything can read it."""
        return variable in self.words and _is_set_first(variable, self.step.code)

    @cached_property
    def uses_checkpoint(self) -> bool:
        return self.step.is_iterative or "checkpoint" in self.step.code.lower()
