"""Images, the command lines of Apptainer, Singularity, Podman and Docker, and the folders to mount."""

import glob
import os
import re
import shlex
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os.path import dirname, join, normpath, realpath
from pathlib import PurePath
from threading import Event

from msgspec import Struct

from steps.attempt import OUT_OF_MEMORY
from steps.files import digest_of, read_state
from steps.observing.watch import DEFERRED, OBSERVER, OBSERVER_INSIDE
from steps.outputs import entries_below
from steps.processes import MARKER, OOM_KILLS
from steps.threads import THREAD_VARIABLES
from workflow.model.errors import Position
from workflow.model.manifest import UNKNOWN
from workflow.model.names import locate
from workflow.model.software import THE_IMAGES_OWN, InstallDirs, Provision
from workflow.software.building import Build, build_folder, run_builder
from workflow.software.modules import ask

# These run an image from a file, and need no daemon.
FILE_RUNTIMES = ("apptainer", "singularity")
IMAGE_FILE = "image.sif"
_MOST_SIBLINGS = 16
# A task's share of the host, which its container gets if they are set: its threads, and the GPUs chosen for it.
_SHARE = (
    *THREAD_VARIABLES,
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    *("GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
)
# Docker and Podman refuse a lower limit.
_LEAST_MEMORY_MB = 6
# Gives the client of Docker or Podman an input that stays open for as long as it lives.
_HOLD_INPUT = 'mkfifo "$TMPDIR/.wf-$$"; exec <>"$TMPDIR/.wf-$$"; rm "$TMPDIR/.wf-$$"\n'
# Runs bash with its arguments, in a container of Docker or Podman. It passes signals to all of the task, kills the
# task if the client dies, and notes a kill for memory, which Podman 4.3 does not report for a container.
_SUPERVISE = f"""\
{OOM_KILLS}
before=$(kills)
set -m; "$BASH" "$@" </dev/null & task=$!; set +m
{{ read -r; kill -KILL -- "-$task"; }} <&0 &>/dev/null &
trap 'kill -TERM -- "-$task"' TERM INT HUP
while kill -0 "$task"; do wait "$task"; done 2>/dev/null
wait "$task"; status=$?
[[ $(kills) == "$before" ]] || : >"${MARKER}/{OUT_OF_MEMORY}"
exit "$status"
"""


@dataclass(eq=False)
class Image:
    """A step's `container`: a local file or sandbox folder, or an address to pull."""

    position: Position
    # An absolute path, or an address with its scheme.
    source: str
    # The `digest` function with which it was last described, and that description.
    _described: tuple[object, str] = field(default=(None, ""), init=False)

    @property
    def is_local(self) -> bool:
        return self.source.startswith("/")

    @property
    def needs_file_runtime(self) -> bool:
        return not self.source.startswith("docker://")

    @property
    def content(self) -> str:
        """The digest of a local image, once `describe` has been called."""
        return self._described[1].rpartition("#")[2]

    def describe(self, digest: Callable[[str], str]) -> str:
        if not self.is_local:
            return self.source
        if self._described[0] is not digest:
            content = self._sandbox(digest) if os.path.isdir(self.source) else digest(self.source)
            if content == UNKNOWN:
                return UNKNOWN
            self._described = digest, f'"{os.path.basename(self.source)}" #{content}'
        return self._described[1]

    def _sandbox(self, digest: Callable[[str], str]) -> str:
        """Return the digest of a sandbox folder. Its links mean something only inside it, so they are not followed."""
        lines = []
        for name in sorted(entries_below(self.source)):
            mode = os.lstat(path := f"{self.source}/{name}").st_mode
            if stat.S_ISLNK(mode):
                lines.append(f"{name} -> {os.readlink(path)}")
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                lines.append(f"{name} {digest(path)}")
        text = "\n".join(lines)
        return UNKNOWN if UNKNOWN in text else digest_of(os.fsencode(text))


class Runtime(Struct, frozen=True, dict=True):
    """The program that runs containers, with the site's options for it."""

    name: str
    options: tuple[str, ...]
    # Makes a command of a script, with the step's modules loaded.
    command: Callable[[str], list[str]]

    @cached_property
    def runs_files(self) -> bool:
        return self.name in FILE_RUNTIMES

    def pull(self, image: Image, dirs: InstallDirs) -> Provision:
        if self.runs_files:
            return self._file_of(image, dirs)
        return _Pull(f"image {image.source}", self, image)

    def _file_of(self, image: Image, dirs: InstallDirs) -> Build:
        pull = f"exec {self.name} pull --disable-cache {IMAGE_FILE} {shlex.quote(image.source)}"
        words = self.command(pull)
        return Build(f"image {image.source}", build_folder(dirs, "image", image.source), lambda _: words)

    def locate(self, image: Image, dirs: InstallDirs) -> str:
        if image.is_local:
            return image.source
        if not self.runs_files:
            return full_name(image.source)
        return f"{self._file_of(image, dirs).finished()}/{IMAGE_FILE}"

    def digest(self, image: Image, dirs: InstallDirs) -> str:
        """Return what identifies an image: the runtime's own id for it, or the hash of its file or folder."""
        if image.is_local:
            return f"blake3:{image.content}"
        if self.runs_files:
            return f"blake3:{read_state(self.locate(image, dirs)).digest}"
        name = shlex.quote(self.locate(image, dirs))
        inspect = f"exec {self.name} image inspect --format '{{{{.Id}}}} {{{{.RepoDigests}}}}' {name}"
        return ask(self.command(inspect), os.environ).stdout.strip()

    def script(
        self,
        image: str,
        arguments: Sequence[str],
        readable: Mapping[str, str],
        writable: Sequence[str],
        passed: Sequence[str],
        memory_mb: int | None = None,
        is_interactive: bool = False,
    ) -> str:
        """Return a script that runs bash in the image, in the current folder. `passed` names variables to hand in."""
        mounts = [_mount(source, place, "readonly") for place, source in readable.items()]
        mounts += [_mount(folder, folder) for folder in writable]
        # The scratch folder is made by whoever runs the task.
        mounts.append('--mount "type=bind,\\"source=$TMPDIR\\",\\"destination=$TMPDIR\\""')
        # So are the observer's folder and its log. A script that is run by hand has neither.
        for source, place in ((f"${{{OBSERVER}%/*}}", OBSERVER_INSIDE), (f"${{{DEFERRED}%%//*}}", None)):
            fields = (
                f'\\"source={source}\\",\\"destination={place or source}\\"{",readonly" if place else ""}'
            )
            mounts.append(f'${{{DEFERRED}:+--mount "type=bind,{fields}"}}')
        passed = [*passed, "TMPDIR", DEFERRED, *_SHARE]
        if self.runs_files:
            start, command = self._apptainer(passed), [image, "bash"]
        else:
            start = self._docker(passed, memory_mb)
            command = ["--entrypoint", "bash", image]
            if is_interactive:
                start.append("$([[ ! -t 0 ]] || echo --tty)")
            else:
                start[0], command = _HOLD_INPUT + start[0], [*command, "-c", _SUPERVISE, "wf"]
        words = [*start, *mounts, shlex.join(self.options), shlex.join([*command, *arguments])]
        return " \\\n  ".join(filter(None, words)) + "\n"

    def _apptainer(self, passed: Sequence[str]) -> list[str]:
        """Return the start of a script for Apptainer or Singularity, up to the mounts."""
        # In the environment, because anyone can read a command line.
        export = f'[[ ! ${{!_wf_name+set}} ]] || export "{self.name.upper()}ENV_$_wf_name=${{!_wf_name}}"'
        return [
            f"for _wf_name in {' '.join(passed)}; do\n  {export}\ndone\n"
            f"exec {self.name} --silent exec --cleanenv --contain --no-eval",
            # Root would otherwise ask for every capability, which not every host can give.
            "--no-privs" if os.getuid() == 0 else "",
            '--workdir "$TMPDIR" --pwd "$PWD"',
        ]

    def _docker(self, passed: Sequence[str], memory_mb: int | None) -> list[str]:
        """Return the start of a script for Docker or Podman, up to the mounts."""
        if self.name == "podman" and os.getuid() != 0:
            user = "--userns keep-id --group-add keep-groups"
        else:
            user = " --group-add ".join([f"--user {os.getuid()}:{os.getgid()}", *map(str, os.getgroups())])
        limit = f"{max(memory_mb, _LEAST_MEMORY_MB)}m" if memory_mb else ""
        has_own_shm = not any(option.startswith("--ipc") for option in self.options)
        return [
            # Podman's monitor writes a file `oom` where it is started. It removes the container, so it must not
            # bear the mark by which a task's processes are found and killed.
            f'_wf_work=$PWD; cd "$TMPDIR"; export -n {MARKER}\n'
            f"exec {self.name} run --rm --init --interactive {user} --security-opt label=disable",
            "--http-proxy=false" if self.name == "podman" else "",
            f"--memory {limit} --memory-swap {limit}" if limit else "",
            # The default is 64 MB. This is only a ceiling, and reserves nothing.
            f"--shm-size {limit or '1024g'}" if has_own_shm else "",
            f'--workdir "$_wf_work" --env HOME="$TMPDIR" --env {MARKER}="${{{MARKER}-}}"',
            " ".join(f"--env {name}" for name in passed if name != MARKER),
        ]


def full_name(address: str) -> str:
    """Return the name of an image with its registry, which is Docker Hub if it names none. Podman assumes none."""
    name = address.removeprefix("docker://")
    return name if re.match(r"(localhost|[^/]*[.:][^/]*)/", name) else f"docker.io/{name}"


def _mount(source: str, place: str, *flags: str) -> str:
    """Return a `--mount` option. Its fields are CSV, which unlike `--bind` can hold a comma or a colon."""
    fields = (field.replace('"', '""') for field in (f"source={source}", f"destination={place}"))
    return "--mount " + shlex.quote(",".join(["type=bind", *(f'"{field}"' for field in fields), *flags]))


class _Pull(Struct, frozen=True):
    """The pulling of an image by Docker or Podman, which keep images themselves."""

    label: str
    runtime: Runtime
    image: Image

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        runtime, name = self.runtime, shlex.quote(full_name(self.image.source))
        if ask(runtime.command(f"exec {runtime.name} image inspect {name}"), os.environ).returncode:
            progress("pulling")
            with tempfile.TemporaryDirectory() as folder:
                run_builder(runtime.command(f"exec {runtime.name} pull {name}"), folder, progress, stop)


def mounts_for(paths: Iterable[str]) -> dict[str, str]:
    """Return {place in the container: folder or file to mount}, parents first, so that the paths work inside.

    A file comes with its folder, which holds its index. Links are followed, and their targets mounted too.
    """
    found = _Mounts()
    for path in paths:
        found.add(path, path)
    mounts = found.sources
    # A command line has room for only so many.
    for depth in range(max((place.count("/") for place in mounts), default=0), 1, -1):
        siblings = Counter(dirname(place) for place in mounts if place.count("/") == depth)
        for parent, count in siblings.items():
            if count > _MOST_SIBLINGS and os.path.isdir(parent) and not _is_the_images_own(parent):
                mounts.setdefault(parent, realpath(parent))
    return {place: mounts[place] for place in sorted(mounts) if not _is_covered(place, mounts)}


def _is_the_images_own(folder: str) -> bool:
    return THE_IMAGES_OWN.fullmatch(folder) is not None or folder == os.path.expanduser("~")


def _parents(path: str) -> Iterator[str]:
    return map(str, PurePath(path).parents)


def _is_covered(place: str, mounts: dict[str, str]) -> bool:
    above = next((parent for parent in _parents(place) if parent in mounts), None)
    return above is not None and realpath(mounts[above] + place.removeprefix(above)) == mounts[place]


class _Mounts:
    """Collects the mounts that some paths need."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._seen: set[str] = set()

    def add(self, inside: str, outside: str) -> None:
        """Mount `outside` at `inside`. They differ after a `..` in a link, as a mount's parent is not its source's."""
        if inside in self._seen or not os.path.exists(outside):
            return
        self._seen.add(inside)
        if os.path.isdir(outside):
            self.sources[inside] = realpath(outside)
        elif _is_the_images_own(dirname(inside)):
            self.sources[inside] = realpath(outside)
            if stem := os.path.basename(outside).partition(".")[0]:
                for name in glob.glob(f"{glob.escape(stem)}.*", root_dir=dirname(outside)):
                    self.add(join(dirname(inside), name), join(dirname(outside), name))
        else:
            self.add(dirname(inside), dirname(outside))
        if os.path.islink(outside):
            target = os.readlink(outside)
            self.add(normpath(join(dirname(inside), target)), locate(target, dirname(outside)))
        if inside in self.sources:
            # A link further up shows as one if some other mount holds it.
            for link in filter(os.path.islink, _parents(outside)):
                onward = locate(os.readlink(link), dirname(link)) + outside.removeprefix(link)
                self.add(onward, onward)
