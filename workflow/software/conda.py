"""Conda environments: built with micromamba, mamba or conda, and entered without them."""

import json
import os
import shlex
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from steps.files import digest_of
from workflow.model.errors import Position
from workflow.model.software import InstallDirs
from workflow.software.building import Build, build_folder, finished_in
from workflow.software.inherited import AWAY_FROM_HOME, SHADOWING
from workflow.software.modules import Modules, leniently

BUILDERS = ("micromamba", "mamba", "conda")
# What `conda env config vars unset` leaves as a variable's value.
_UNSET = "***unset***"

_HOOKS = 'for _wf_file in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [[ ! -r $_wf_file ]] || source "$_wf_file"; done\n'


class Recipe(Struct, frozen=True):
    """An environment to build, from channels and packages or from a lock file's addresses."""

    position: Position
    title: str
    channels: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    explicit: tuple[str, ...] = ()

    def describe(self) -> str:
        if self.explicit:
            return f"a lock file #{digest_of(' '.join(self.explicit).encode())}"
        pip = f" and pip's [{', '.join(self.pip)}]" if self.pip else ""
        return f"[{', '.join(sorted(self.packages))}] from [{', '.join(self.channels)}]{pip}"

    def prefix(self, dirs: InstallDirs) -> str | None:
        """Return the environment's folder, or None until it has been built."""
        built = finished_in(build_folder(dirs, "conda", self.describe()))
        return built and f"{built}/env"

    def build(self, dirs: InstallDirs, builder: str, modules: Modules) -> Build:
        def prepare(folder: str) -> list[str]:
            # Not `env create`: the builders disagree on which channels a file leaves in use.
            create = [builder, "create", "--yes", "--prefix", f"{folder}/env"]
            if self.explicit:
                create += ["--file", _listed(f"{folder}/explicit.txt", ["@EXPLICIT", *self.explicit])]
            else:
                create += ["--override-channels", *(f"--channel={name}" for name in self.channels)]
                create += [*self.packages, *(["pip"] if self.pip else [])]
            # pip would take a package of the user's own for installed, and leave it out.
            script = f"set -e\nunset {' '.join(SHADOWING)}\nexport PYTHONNOUSERSITE=1\n{shlex.join(create)}\n"
            if self.pip:
                install = ["pip", "install", "--requirement", _listed(f"{folder}/pip.txt", self.pip)]
                script += f'PATH="$PWD/env/bin:$PATH" env/bin/python -m {shlex.join(install)}\n'
            return modules.command(script)

        folder = build_folder(dirs, "conda", self.describe())
        return Build(f"conda environment {self.title} ({folder[-16:-8]})", folder, prepare)


def _listed(path: str, lines: Iterable[str]) -> str:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


class Prefix(Struct, frozen=True):
    """A conda environment that the user has made, named by its folder."""

    position: Position
    path: str

    def prefix(self, dirs: InstallDirs) -> str | None:
        return self.path

    def describe(self) -> str:
        """Return its name and a digest of its packages' records, which are named for their versions and builds."""
        records = ("conda-meta/*.json", "lib/python*/site-packages/*.dist-info")
        names = sorted({path.name for pattern in records for path in Path(self.path).glob(pattern)})
        return f'"{os.path.basename(self.path)}" #{digest_of(os.fsencode(" ".join(names)))}'


def installed_packages(prefix: str) -> dict[str, str]:
    """Return the version and build of each package in an environment."""
    records = sorted(path.stem.rsplit("-", 2) for path in Path(prefix).glob("conda-meta/*.json"))
    return {name: " ".join(rest) for name, *rest in records}


def activation(prefix: str, own: Collection[str] = ()) -> str:
    """Return a script that does what `conda activate` does, so that a node needs no conda of its own.

    The variables in `own` are the step's, and win over those that the environment lists.
    """
    variables: dict[str, str] = {}
    for file in sorted(Path(prefix).glob("etc/conda/env_vars.d/*")):
        variables |= json.loads(file.read_bytes())
    with suppress(FileNotFoundError):
        variables |= json.loads(Path(prefix, "conda-meta/state").read_bytes()).get("env_vars", {})
    skipped = {"PATH", *own}
    variables = {name: value for name, value in variables.items() if value != _UNSET and name not in skipped}
    variables |= {"CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": prefix}
    defaults = " ".join(f'{name}="${{{name}-{value}}}"' for name, value in AWAY_FROM_HOME.items())
    return (
        f"export {defaults}\n"
        f"export {shlex.join(f'{name}={value}' for name, value in variables.items())}\n"
        # Or the host's programs of the same names would run in silence.
        '[[ -d $CONDA_PREFIX/conda-meta ]] || { echo "wf: $HOSTNAME cannot see $CONDA_PREFIX" >&2; exit 1; }\n'
        f'export PATH="$CONDA_PREFIX/bin:$PATH"\n{leniently(_HOOKS)}'
    )
