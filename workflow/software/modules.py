"""Environment modules, and the programs that a host has once they are loaded."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence

from msgspec import Struct

# `module` is a shell function, which a script has only if the login shell exported it.
_DEFINE = """\
if ! declare -F module >/dev/null; then
  for _wf_file in "${MODULESHOME:-/usr/share/modules}"/init/bash /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
    if [[ -r $_wf_file ]]; then source "$_wf_file"; break; fi
  done
fi
declare -F module >/dev/null || { echo "wf: $HOSTNAME has no module command; set MODULESHOME" >&2; exit 1; }
"""


def leniently(script: str) -> str:
    """Return a script wrapped to run without strict mode: others' set-up scripts read unset variables, and fail."""
    return f"set +euo pipefail\n{script}set -euo pipefail\n"


class Modules(Struct, frozen=True):
    """A step's `modules`. `script` returns the bash that loads them."""

    names: tuple[str, ...] = ()

    def script(self, clearing: str = "") -> str:
        """Return bash that runs `clearing`, a script that unsets variables, and then loads the modules."""
        # Loading a module that the user's shell has loaded would not set its variables again.
        unloads = [
            f"[[ :${{LOADEDMODULES-}}: != *:{name}[:/]* ]] || module unload {name}\n"
            for name in map(shlex.quote, reversed(self.names) if clearing else ())
        ]
        loads = [
            f"module load {shlex.quote(name)} || "
            f"{{ echo {shlex.quote(f'wf: the module {name} did not load')} >&2; exit 1; }}\n"
            for name in self.names
        ]
        return leniently("".join([_DEFINE, *unloads, clearing, *loads])) if loads else clearing

    def command(self, script: str) -> list[str]:
        return ["bash", "-c", self.script() + script]


def first_of(programs: Sequence[str]) -> str:
    """Return a script that prints the first of these programs that is on PATH."""
    return f'for name in {shlex.join(programs)}; do type -P "$name" >/dev/null && echo "$name" && break; done; true'


def ask(words: Sequence[str], environment: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
    """Run a command, and capture what it prints."""
    return subprocess.run(
        words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
