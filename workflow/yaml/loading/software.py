"""Reading a step's `conda`, `container` and `modules`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from schedulers.combined import is_in_pod
from workflow.model.errors import Position, Problems, abbreviate, user_error
from workflow.model.names import is_url, locate
from workflow.model.site import Site
from workflow.software.conda import Prefix, Recipe
from workflow.software.containers import FILE_RUNTIMES, Image
from workflow.software.modules import Modules
from workflow.software.step import StepSoftware
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.declaration import DeclaredStep
from workflow.yaml.syntax.document import Entries, Scalar, folder_of, read_document
from workflow.yaml.syntax.params import AlreadyReported, Param, fixed_param
from workflow.yaml.syntax.placeholders import Placeholder, parse_template

_PATH_STARTS = ("/", "./", "../", "~/")
_RECIPE_ENDINGS = (".yaml", ".yml", ".txt", ".lock")
_IMAGE_ENDINGS = (".sif", ".simg", ".img", ".sqsh", ".def", "/")
_IMAGE_SCHEMES = ("docker", "oras", "library", "shub", "http", "https")
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
_LOCAL_FOR_PIP = re.compile(r"(-[rce]|--(requirement|constraint|editable))|[./~]|.*\bfile:|[^:]*\.whl$")


class SoftwareWord(NamedTuple):
    """One value of `conda`, `container` or `modules`, with params filled in."""

    text: str
    position: Position
    # The folder that `text` is relative to, if it is a path.
    base: str


def read_software(
    step: DeclaredStep,
    written: Entries,
    site: Site,
    params: Mapping[str, Param],
    answers: dict[str, list[str]],
    problems: Problems,
) -> StepSoftware | None:
    """Return the software that the keys in `written` ask for, or None if they come to nothing."""
    try:
        conda, container, modules = (
            [word for scalar in written.scalars(key) for word in _words(scalar, params, problems)]
            for key in ("conda", "container", "modules")
        )
    except AlreadyReported:
        return None
    if not (conda or container or modules):
        return None
    position = (conda or container or modules)[0].position
    if conda and container:
        hint = "put the packages in the image"
        raise user_error("a step has `conda` or `container`, not both", position, hint)
    if step.iteration is not None:
        hint = "install what it needs beside wf, and load any modules before `wf run`"
        raise user_error("an `iterate` step cannot have `conda`, `container` or `modules`", position, hint)
    if step.mpi is not None and container:
        hint = "start the container in each rank: ${{ task.mpi }} apptainer exec IMAGE PROGRAM"
        raise user_error("an `mpi` step cannot have `container`", position, hint)
    if step.mpi is not None and step.function:
        hint = "start the Python program from a `run` script"
        raise user_error("a Python step with `mpi` cannot have `conda` or `modules`", position, hint)
    names = tuple(name for word in modules for name in word.text.split())
    if options := [name for name in names if name.startswith("-")]:
        raise user_error(f'"{options[0]}" is not the name of a module', modules[0].position)
    return StepSoftware(
        step.name,
        step.tools,
        step.function is not None,
        "PATH" in step.env,
        site,
        position,
        Modules(names),
        _conda(conda, problems) if conda else None,
        _image(container, site) if container else None,
        answers,
        is_in_pod(step.kind, site.profile),
    )


def _words(scalar: Scalar, params: Mapping[str, Param], problems: Problems) -> list[SoftwareWord]:
    """Return the words that a value comes to once its params are filled in."""
    template, base = parse_template(scalar, problems), folder_of(scalar.position)
    used = [_param(placeholder, params) for placeholder in template.placeholders]
    if used and not template.texts[0]:
        base = used[0].base
    if template.sole:
        texts = list(used[0].words)
    elif several := [param for param in used if len(param.words) != 1]:
        raise user_error(f'param "{several[0].name}" must have one value to stand in text', scalar.position)
    else:
        values = [param.words[0] for param in used]
        texts = ["".join(text + value for text, value in zip(template.texts, [*values, ""], strict=True))]
    return [SoftwareWord(text.strip(), scalar.position, base) for text in texts if text.strip()]


def _param(placeholder: Placeholder, params: Mapping[str, Param]) -> Param:
    term, at = placeholder.terms[0], placeholder.position
    if term.scope != "params" or len(placeholder.terms) > 1 or placeholder.filters or term.conditions:
        hint = "use only ${{ params.NAME }} here"
        raise user_error("software is the same for all of a step's tasks", at, hint)
    param = fixed_param(params, term.name, at)
    if not (param.words or term.optional):
        hint = f"to go without it then, write ${{{{ params.{param.name}? }}}}"
        raise user_error(f'param "{param.name}" has no value', at, hint)
    return param


def _conda(words: list[SoftwareWord], problems: Problems) -> Recipe | Prefix:
    """Read `conda`: a list of packages, an environment file, a lock file or an environment's folder."""
    paths = [
        word for word in words if word.text.startswith(_PATH_STARTS) or word.text.endswith(_RECIPE_ENDINGS)
    ]
    first, position = words[0], words[0].position
    path = locate(first.text, first.base)
    if len(words) == 1 and "/" in first.text and os.path.isdir(path):
        paths = words
    if not paths:
        packages = tuple(map(_package, words))
        return Recipe(position, f"[{abbreviate(packages, 3)}]", _channels([], packages), packages)
    if len(words) > 1:
        raise user_error("`conda` is one file or a list of packages, not a mix", paths[0].position)
    if os.path.isdir(f"{path}/conda-meta"):
        return Prefix(position, path)
    if not os.path.isfile(path):
        hint = "name a local environment file, or the folder of an environment"
        raise user_error(f"{path} is not a conda environment or a file that describes one", position, hint)
    read = _environment_file if path.endswith((".yaml", ".yml")) else _lock_file
    return read(min(os.path.relpath(path), path, key=len), position, problems)


def _channels(listed: list[str], packages: tuple[str, ...]) -> tuple[str, ...]:
    first = [name for name in listed if name != "nodefaults"] or ["conda-forge"]
    named = [package.partition("::")[0] for package in packages if "::" in package]
    return tuple(dict.fromkeys([*first, *named]))


def _package(word: SoftwareWord | Scalar) -> str:
    if re.match(r"-|[^\s=<>]+[\s,]+[A-Za-z]|\S+\s+[A-Za-z]", word.text):
        hint = "write a list: [samtools=1.21, bwa]"
        raise user_error(f'"{word.text}" is not one package', word.position, hint)
    return word.text


def _environment_file(path: str, named_at: Position, problems: Problems) -> Recipe:
    root = keys.CONDA_FILE.check(read_document(path, problems, named_at), "a conda environment", problems)
    if not isinstance(root, Entries) or not root.scalars("dependencies"):
        raise user_error(f"{path} lists no `dependencies`", named_at)
    nested = [
        item for item in getattr(root.entries["dependencies"], "items", ()) if isinstance(item, Entries)
    ]
    pip = [scalar for item in nested for scalar in item.scalars("pip")]
    for scalar in pip:
        if _LOCAL_FOR_PIP.match(scalar.text):
            hint = "list the packages here, or build the environment yourself and name its folder"
            problems.add("wf would not notice a change in what this names", scalar.position, hint)
    packages = tuple(map(_package, root.scalars("dependencies")))
    channels = _channels([scalar.text for scalar in root.scalars("channels")], packages)
    return Recipe(named_at, os.path.basename(path), channels, packages, tuple(scalar.text for scalar in pip))


def _lock_file(path: str, named_at: Position, _: Problems) -> Recipe:
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise user_error(f"cannot read {path}: {error.strerror}", named_at) from None
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if lines[:1] != ["@EXPLICIT"] or not lines[1:] or not all(map(is_url, lines[1:])):
        hint = "write it with `conda list --explicit`, or name an environment file that ends in .yaml"
        raise user_error(f"{path} is not @EXPLICIT followed by the addresses of packages", named_at, hint)
    return Recipe(named_at, os.path.basename(path), explicit=tuple(lines[1:]))


def _image(words: list[SoftwareWord], site: Site) -> Image:
    """Read `container`: a URL, a local path, or the name of an image in a Docker registry."""
    (text, position, base), *others = words
    if others:
        raise user_error("`container` is one image", position)
    if is_url(text):
        if text.partition("://")[0] not in _IMAGE_SCHEMES:
            raise user_error(f"wf cannot get the image {text}", position, f"use {', '.join(_IMAGE_SCHEMES)}")
        source = text
    elif text.startswith(_PATH_STARTS) or text.endswith(_IMAGE_ENDINGS):
        source = locate(text, base)
    elif os.path.exists(locate(text, base)):
        hint = f"write ./{text} or docker://{text}"
        raise user_error(f'"{text}" could be the local path or an image in a registry', position, hint)
    elif _IMAGE_NAME.fullmatch(text):
        source = f"docker://{text}"
    else:
        hint = "a path starts with ./ or ends in .sif"
        raise user_error(f'"{text}" is not the name of an image', position, hint)
    if source.endswith(".def"):
        hint = f"run `apptainer build image.sif {text}` first"
        raise user_error("wf does not build images", position, hint)
    image = Image(position, source)
    if image.needs_file_runtime and site.runtime not in (None, *FILE_RUNTIMES):
        hint = "name an image in a registry, or choose apptainer in the profile"
        raise user_error(f"{site.runtime} cannot run {text}", position, hint)
    return image
