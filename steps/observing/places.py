"""What a path is part of: the operating system, installed software, a Python package, or data."""

import os
import re
from enum import Enum, auto
from functools import lru_cache

from steps.files import read_start


class Place(Enum):
    """What a path is part of."""

    SYSTEM = auto()  # The operating system or a language's runtime, which is never tracked.
    SOFTWARE = auto()  # A library or data file of an installed program or R package.
    PYTHON_PACKAGE = auto()  # A package in site-packages.
    DATA = auto()  # Anything else: the user's data and scripts.


_SYSTEM_PREFIXES = ("", "/usr")
_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)(?:/([^/]+)|$)")
# The long patterns are compiled only if they are needed.
_ALWAYS_SYSTEM = (
    r"^/(proc|sys|dev(?!/shm/)|run(?!/media/)|etc|var/(cache|lib/(sss|dpkg|rpm)|lock|log|run|spool))(/|$)"
    r"|/lib(64)?/python\d[\d.]*t?(/|$|\.zip)|/pyvenv\.cfg$|/__pycache__(/|$)|/hsperfdata_|/modulefiles(/|$)"
)
_IN_PREFIX = re.compile(r"/(s?bin|lib(?:32|64|exec)?|share|include|etc|ssl|conda-meta|fonts|var)(?=/|$)")
_SYSTEM_PARTS = (
    r"\w+-linux-\w+|locale|i18n|gconv|gcc|jvm|ssl|pki|ca-certificates|crypto-policies|perl[\w-]*|python[\d.]*"
    r"|terminfo|zoneinfo|font[\w-]*|X11|icons|mime|misc|file|systemd|udev|os-release|awk|tcl[\w.]*|lua|lmod"
    r"|[Mm]odules|openmpi\d*|pmix\d*|hwloc|libdrm|glib-[\d.]+|ossl-modules|javazi[\w.-]*|bash-completion"
)
_RUNTIME_LIBRARY = (
    r"(ld-|lib(c|m|dl|rt|util|pthread|z|bz2|lzma|zstd|gcc_s|stdc\+\+|gomp|gfortran|quadmath|ffi|python[\d.]*"
    r"|ssl|crypto?|curl|ssh2|nghttp2|g?ssapi_krb5|krb5\w*|k5crypto|com_err|keyutils|tinfow?|ncursesw?|readline"
    r"|iconv|uuid|expat|nsl)[.-]).*"
)
_CACHE = re.compile(r"/\.(cache|nfs\w+)(/|$)")
_IN_R_PACKAGE = re.compile(r"(.*)/(R|libs|Meta|help|html|data|extdata)/[^/]+$")

_SHELL_TOOLS = (
    r"(ba|da|k|z|c|tc)?sh|busybox|env|\[|test|true|false|echo|printf|printenv|expr|seq|yes|sleep|timeout|time|date"
    r"|cat|tac|head|tail|tee|cut|paste|join|comm|sort|tsort|shuf|uniq|wc|nl|tr|rev|fold|fmt|pr|od|c?split"
    r"|(un)?expand|numfmt|column|base(32|64|nc|name)|dirname|realpath|readlink|pwd|(md5|sha\d+|b2|ck)?sum"
    r"|ls|dir|cp|mv|rm|rmdir|mkdir|mktemp|mkfifo|ln|link|unlink|touch|truncate|dd|install|ch(mod|own|grp)"
    r"|stat|du|df|sync|id|whoami|groups|hostname|uname|arch|nproc|nice|ionice|nohup|setsid|stdbuf|taskset|flock"
    r"|kill|pkill|pgrep|ps|free|getconf|getopt|getent|locale|tput|tty|which|ldd|ldconfig|lscpu|file|run-parts"
    r"|[efz]?grep|sed|[gmn]?awk|find|xargs|diff|cmp|tar|g(un)?zip|zcat|b(un)?zip2|bzcat|(un)?xz|xzcat|(un)?zip"
    r"|iconv|curl|wget|rsync|ssh|scp|tclsh[\d.]*|lua[\d.]*|modulecmd(\.tcl)?|lmod|srun|squeue|scontrol|qrsh"
)
_INTERPRETERS = re.compile(r"(perl|python)[\d.]*")


def is_of_login(path: str, root: str = "") -> bool:
    """Return whether a path is in a cache or a home folder's hidden settings. The part in `root` does not count."""
    home = os.path.expanduser("~")
    return bool(_CACHE.search(path, len(root))) or (path.startswith(f"{home}/.") and len(root) <= len(home))


def is_shell_tool(program: str) -> bool:
    """Return whether a program is the shell, one of the coreutils or their like, and not a script named as one."""
    if not re.fullmatch(_SHELL_TOOLS, os.path.basename(program)):
        return False
    if _is_in_system_bin(program) or "/modules/" in program.lower():
        return True
    return read_start(program, 2) != "#!"


def is_system_interpreter(program: str) -> bool:
    return _is_in_system_bin(program) and bool(_INTERPRETERS.fullmatch(os.path.basename(program)))


def _is_in_system_bin(program: str) -> bool:
    return os.path.dirname(program) in ("/bin", "/usr/bin", "/sbin", "/usr/sbin")


def place_of(path: str, is_library: bool = False) -> Place:
    """Classify a path. `is_library` says that it was loaded as a shared library."""
    if found := _PACKAGES.match(path):
        # Python reads these as it starts, or to list what is installed, whatever it then imports.
        top = found[2] or "_"
        is_index = top.startswith("_") or top.endswith((".pth", "-info", ".egg-link", ".libs"))
        return Place.SYSTEM if is_index else Place.PYTHON_PACKAGE
    if re.search(_ALWAYS_SYSTEM, path):
        return Place.SYSTEM
    if (found := _IN_R_PACKAGE.match(path)) and _is_r_package(found[1]):
        is_code = path.endswith((".rdb", ".so")) or found[2] in ("data", "extdata")
        return Place.SOFTWARE if is_code else Place.SYSTEM
    folder, name = os.path.split(path)
    if _is_r_package(folder) or (is_library and re.fullmatch(_RUNTIME_LIBRARY, name)):
        return Place.SYSTEM
    for found in _IN_PREFIX.finditer(path):
        if _is_prefix(prefix := path[: found.start()], found[1].startswith(("bin", "lib"))):
            return _place_in_prefix(prefix, found[1], path[found.end() + 1 :])
    return Place.SOFTWARE if is_library else Place.DATA


def _place_in_prefix(prefix: str, part: str, rest: str) -> Place:
    first, is_below, _ = rest.partition("/")
    if not part.startswith(("lib", "share", "bin")) or "/etc/" in rest:
        return Place.SYSTEM
    if prefix != "/usr/local" and re.fullmatch(_SYSTEM_PARTS, first):
        return Place.SYSTEM
    return Place.SYSTEM if prefix in _SYSTEM_PREFIXES and not is_below else Place.SOFTWARE


def python_package(path: str) -> tuple[str, str]:
    """Return the site-packages folder that a path is in, and the file or folder there that holds it."""
    found = _PACKAGES.match(path)
    assert found
    return found[1], found[2]


@lru_cache(maxsize=1 << 12)
def _is_prefix(folder: str, or_venv: bool) -> bool:
    """Return whether software is installed under a folder. A project may be its own virtual environment."""
    if folder in (*_SYSTEM_PREFIXES, "/usr/local"):
        return True
    return os.path.isdir(f"{folder}/conda-meta") or (or_venv and os.path.isfile(f"{folder}/pyvenv.cfg"))


@lru_cache(maxsize=1 << 12)
def _is_r_package(folder: str) -> bool:
    return os.path.isfile(f"{folder}/Meta/package.rds")
