"""A step's `modules`, `conda` and `container` together: checking them, and putting an attempt inside them."""

import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import asdict, replace

import steps
from steps.attempt import Attempt, PythonCall
from steps.files import digest_of
from steps.observing.watch import DEFERRED, OBSERVER_INSIDE, SEEN
from steps.processes import MARKER
from steps.threads import thread_settings
from workflow.model.errors import Position, Problem, user_error
from workflow.model.records import Used, UsedKind
from workflow.model.site import RUNTIMES, Site
from workflow.model.software import InstallDirs, Provision, Shell
from workflow.software.building import build_folder
from workflow.software.conda import BUILDERS, Prefix, Recipe, activation, installed_packages
from workflow.software.containers import FILE_RUNTIMES, Image, Runtime, full_name, mounts_for
from workflow.software.inherited import clear_for_apptainer, clear_for_conda
from workflow.software.modules import Modules, ask, first_of

_STEPS = os.path.dirname(os.path.realpath(steps.__file__))
_CALL = "call.json"
_INSIDE = "inside.sh"
_STRICT = (
    'shopt -s inherit_errexit || { echo "wf: the image needs bash 4.4 or later" >&2; exit 1; }\n'
    "set -euo pipefail\n"
)
# The script starts itself again under the observer, if the image's loader takes that without a word.
_OBSERVE = f"""\
if [[ ${{{DEFERRED}-}} && ! ${{{SEEN}-}} && -z $(LD_PRELOAD={OBSERVER_INSIDE}/observer.so "$BASH" -c : 2>&1) ]]; then
  export {SEEN}=${DEFERRED} LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD }}{OBSERVER_INSIDE}/observer.so"
  exec "$BASH" "$0"
fi
"""
# Run again by hand, a script has no scratch folder, and mounting /tmp would hide the mounts below it.
_OWN_SCRATCH = "[[ $TMPDIR != /tmp ]] || TMPDIR=$(mktemp -d)\n"


class _Unusable(Exception):
    """A script failed inside the step's software, so nothing can be said of what that holds."""


class StepSoftware(Struct, eq=False, dict=True):
    """A step's `Software`. Modules load first, and on the host, so they may supply conda or the container runtime."""

    step: str
    # The step's `tools`, each with its place; whether it is a Python step, and whether it sets its own PATH.
    tools: Mapping[str, Position]
    is_python: bool
    sets_path: bool
    site: Site
    position: Position
    modules: Modules
    conda: Recipe | Prefix | None
    image: Image | None
    # What scripts printed, shared by a pipeline's steps, which mostly ask the same.
    answers: dict[str, list[str]]
    # The back end runs the image, so this host needs no runtime.
    is_in_pod: bool = False
    _activations: dict[InstallDirs, str] = {}
    _provisions: dict[InstallDirs, list[Provision]] = {}
    _image_digests: dict[InstallDirs, str] = {}

    def manifest(self, digest: Callable[[str], str]) -> Mapping[str, str]:
        return self._fixed | {"container": self.image.describe(digest)} if self.image else self._fixed

    @cached_property
    def _fixed(self) -> dict[str, str]:
        parts = {"modules": ", ".join(self.modules.names), "conda": self.conda and self.conda.describe()}
        return {label: text for label, text in parts.items() if text}

    def problems(self, environment: Mapping[str, str]) -> Iterator[Problem]:
        needs = f'step "{self.step}" needs'
        if self.is_in_pod:
            if self.conda or self.modules.names or (self.image and self.image.needs_file_runtime):
                hint = "give it an image from a registry as its `container`, also in a profile"
                yield Problem(
                    f"{needs} conda, modules or an image file, which a pod cannot have", self.position, hint
                )
            return
        if self.image and self.image.is_local and not os.access(self.image.source, os.R_OK):
            hint = "a relative path is relative to the file that it is written in"
            yield Problem(f"{needs} the image {self.image.source}, which cannot be read", self.position, hint)
            return
        try:
            if self._programs and not self._program(environment):
                hint = (
                    "install it, name its module in `modules`, or use the tools on PATH with --software host"
                )
                yield Problem(f"{needs} {' or '.join(self._programs)} on PATH", self.position, hint)
                return
            for tool in self._missing_tools(environment):
                at = self.tools.get(tool, self.position)
                yield Problem(f"{needs} the program {tool}, which its software does not have", at)
        except _Unusable as error:
            yield Problem(f'the software of step "{self.step}" does not work:\n{error}', self.position)

    @property
    def _programs(self) -> Sequence[str]:
        """The programs of which one is needed to build or run the software."""
        if not self.image:
            return BUILDERS if isinstance(self.conda, Recipe) else ()
        if self.site.runtime:
            return (self.site.runtime,)
        return FILE_RUNTIMES if self.image.needs_file_runtime else RUNTIMES

    def _program(self, environment: Mapping[str, str] = os.environ) -> str:
        return "".join(self._ask(first_of(self._programs), environment))

    def _missing_tools(self, environment: Mapping[str, str]) -> list[str]:
        """Return the `tools` that the software lacks. If it is yet to be built or pulled, each task checks instead."""
        if isinstance(self.conda, Recipe) or (self.image and not self.image.is_local):
            return []
        tools = shlex.join(self._tools)
        script = f'for name in {tools}; do type -P -- "$name" >/dev/null || echo "$name"; done'
        if self.sets_path:
            script = "true"
        if isinstance(self.conda, Prefix):
            script = activation(self.conda.path) + script
        elif self.image:
            script = self._runtime.script(self.image.source, ["-c", _STRICT + script], {}, [], [])
        return [line for line in self._ask(script, environment, self._clearing()) if line in self._tools]

    def _clearing(self, own: Collection[str] = ()) -> str:
        """Return a script that drops what the user's shell would bring into the software, but for `own`."""
        if self.image:
            return clear_for_apptainer(own) if self._runtime.runs_files else ""
        return clear_for_conda(own) if self.conda else ""

    def _ask(self, script: str, environment: Mapping[str, str], clearing: str = "") -> list[str]:
        # What a module prints as it loads is no part of the answer.
        key = f"{{ :\n{self.modules.script(clearing)}}} >&2\n{script}"
        if key not in self.answers:
            with tempfile.TemporaryDirectory(prefix="wf-") as scratch:
                done = ask(["bash", "-c", f'cd "$TMPDIR"\n{key}'], {**environment, "TMPDIR": scratch})
            if done.returncode:
                raise _Unusable("\n".join(f"    {line}" for line in done.stderr.splitlines()[-10:] if line))
            self.answers[key] = done.stdout.splitlines()
        return self.answers[key]

    @cached_property
    def _tools(self) -> list[str]:
        return [*self.tools, *(["python3"] if self.is_python and not self.conda else [])]

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._program(), self.site.runtime_options, self.modules.command)

    @property
    def is_contained(self) -> bool:
        return self.image is not None

    @property
    def has_conda(self) -> bool:
        return self.conda is not None

    @property
    def pod_image(self) -> str:
        return full_name(self.image.source) if self.image and self.is_in_pod else ""

    def search_path(self, environment: Mapping[str, str]) -> str:
        if self.image:
            return ""
        if not (self.modules.names or "CONDA_PREFIX" in environment):
            return environment.get("PATH", "")
        with suppress(_Unusable):
            return "".join(self._ask('printf "%s\\n" "$PATH"', environment, self._clearing()))
        return ""

    def record(self, dirs: InstallDirs, with_image: bool = False) -> list[Used]:
        found = [Used(UsedKind.NOTED, f"module {name}") for name in self.modules.names]
        if self.conda and (prefix := self.conda.prefix(dirs)):
            packages = installed_packages(prefix)
            for name, text in packages.items():
                found.append(Used(UsedKind.NOTED, f"conda package {name}", version=text))
            # An existing environment's packages are in the fingerprint. A rebuilt recipe's may differ.
            if isinstance(self.conda, Recipe):
                found.append(Used(UsedKind.ENVIRONMENT, self.conda.title, digest_of(repr(packages).encode())))
        if self.image and with_image and self.is_in_pod:
            found.append(Used(UsedKind.NOTED, f"image {self.image.source}"))
        elif self.image and with_image:
            if dirs not in self._image_digests:
                self._image_digests[dirs] = self._runtime.digest(self.image, dirs)
            digest = self._image_digests[dirs]
            found.append(Used(UsedKind.NOTED, f"image {self.image.source}", version=digest))
        return found

    def provisions(self, dirs: InstallDirs) -> Sequence[Provision]:
        if dirs not in self._provisions:
            found = self._provisions[dirs] = list[Provision]()
            if isinstance(self.conda, Recipe):
                found.append(self.conda.build(dirs, self._program(), self.modules))
            elif self.image and not (self.image.is_local or self.is_in_pod):
                found.append(self._runtime.pull(self.image, dirs))
        return self._provisions[dirs]

    def folders(self, dirs: InstallDirs) -> Sequence[str]:
        if isinstance(self.conda, Recipe):
            return [build_folder(dirs, "conda", self.conda.describe())]
        return (
            [build_folder(dirs, "image", self.image.source)] if self.image and not self.image.is_local else []
        )

    def wrap(
        self, attempt: Attempt, dirs: InstallDirs, reads: Sequence[str], shell: Shell | None = None
    ) -> Attempt:
        if isinstance(call := attempt.command, PythonCall):
            reads = [*reads, _STEPS, *filter(None, [call.root])]
            lists = attempt.lists | {_CALL: [_describe_call(attempt, call)]}
            attempt = replace(attempt, lists=lists)
        elif _STEPS in call:
            reads = [*reads, _STEPS]
        body = "".join(map(_requirement, self._tools))
        body += call if isinstance(call, str) else self._python(call)
        body = shell(body) if shell else body
        if self.pod_image and not shell:
            return replace(attempt, command=f"{_OBSERVE}{body}\n", image=self.pod_image)
        if self.image and not self._program():
            raise user_error(
                f"running {self.image.source} on this host needs one of {', '.join(self._programs)}"
            )
        if self.image:
            return self._in_container(self.image, attempt, body, dirs, reads, bool(shell))
        own = [*attempt.env, *attempt.secrets]
        setup = self.modules.script(self._clearing(own))
        if self.conda:
            setup += self._activation(self.conda, dirs, own)
            if attempt.observing:
                ignored = (*attempt.observing.ignored, f"{self.conda.prefix(dirs)}/")
                attempt = replace(attempt, observing=replace(attempt.observing, ignored=ignored))
        return replace(attempt, command=setup + body)

    def _activation(self, conda: Recipe | Prefix, dirs: InstallDirs, own: Collection[str]) -> str:
        if dirs not in self._activations:
            self._activations[dirs] = activation(conda.prefix(dirs) or "", own)
        return self._activations[dirs]

    def _python(self, call: PythonCall) -> str:
        choice = "_wf_python=python3\n"
        if self.conda:
            choice += f"[[ -x $CONDA_PREFIX/bin/python3 ]] || _wf_python={shlex.quote(sys.executable)}\n"
        guest = own_file("python/guest.py")
        return f'# {call.module}:{call.function}\n{choice}exec "$_wf_python" {guest} "${MARKER}/{_CALL}"\n'

    def _in_container(
        self,
        image: Image,
        attempt: Attempt,
        body: str,
        dirs: InstallDirs,
        reads: Sequence[str],
        is_interactive: bool,
    ) -> Attempt:
        # `env` is for the tool. PATH or LD_LIBRARY_PATH out here would upset the runtime.
        env = attempt.env | thread_settings(attempt.env, None)
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        inside = f"{_OBSERVE}{_STRICT}{exports}{body}\n"
        end = f"END_{digest_of(os.fsencode(inside))}"
        results = os.path.dirname(dirs.own)
        others = (path for path in [*reads, *attempt.inputs] if not path.startswith(f"{results}/"))
        mounts = mounts_for([results, *others])
        script = self._runtime.script(
            self._runtime.locate(image, dirs),
            [f"{attempt.folder}/{_INSIDE}"],
            mounts,
            [attempt.folder, *filter(None, [attempt.checkpoint])],
            [MARKER, "WF_STATUS", *(["WF_CHECKPOINT"] if attempt.checkpoint else []), *attempt.secrets],
            attempt.resources.memory_mb,
            is_interactive,
        )
        written = f"cat >\"${MARKER}/{_INSIDE}\" <<'{end}'\n{inside}{end}\n"
        observing = attempt.observing and replace(attempt.observing, is_contained=True, mounted=tuple(mounts))
        command = written + self.modules.script(self._clearing(attempt.secrets)) + _OWN_SCRATCH + script
        return replace(attempt, command=command, env={}, observing=observing)


def own_file(name: str) -> str:
    """Return bash for the path of a file of the package `steps`, which a pod has elsewhere."""
    return f'"${{WF_STEPS:-{_escaped(_STEPS)}}}/{name}"'


def own_python() -> str:
    """Return bash for the path of the Python that has wf, which a pod has elsewhere."""
    return f'"${{WF_PYTHON:-{_escaped(sys.executable)}}}"'


def _escaped(path: str) -> str:
    return re.sub(r'[$`"\\}]', r"\\\g<0>", path).replace("'", '"\'"')


def _requirement(tool: str) -> str:
    complaint = shlex.quote(f"wf: the step needs the program {tool}, which its software does not have")
    return f"type -P -- {shlex.quote(tool)} >/dev/null || {{ echo {complaint} >&2; exit 127; }}\n"


def _describe_call(attempt: Attempt, call: PythonCall) -> str:
    """Return the JSON that `steps.python.guest` reads."""
    plain = {name: getattr(attempt, name) for name in ("task", "key", "number", "folder", "checkpoint")}
    given = {"cpus": attempt.resources.cpus, "memory_mb": attempt.resources.memory_mb}
    return json.dumps(plain | {"command": asdict(call), "resources": given})
