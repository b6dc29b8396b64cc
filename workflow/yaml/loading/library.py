"""The `use` key: taking a step's keys from a file, wf itself, an installed package, a WDL task or a wrapper."""

import os
from functools import cache
from pathlib import Path

import steps
from workflow.model import limits
from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.model.names import is_url, is_wdl, locate, with_callers
from workflow.model.staging import Runner
from workflow.software.sources import Sources
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.document import Entries, Scalar, folder_of, read_document

ENTRY_POINTS = "wf.steps"
ACTIONS = ("run", "python", "iterate", "use", "pipeline")
WRAPPER_SCRIPTS = ("wrapper.py", "wrapper.R")
_PLACES = ("path", "glob")
_MERGED = ("in", "with", "out", "env")


@cache
def built_in_steps() -> dict[str, Path]:
    return {file.stem: file for file in sorted((Path(steps.__file__).parent / "builtin").glob("*.yaml"))}


@cache
def installed_steps() -> dict[str, Path]:
    """Return the steps of packages. An entry point `lab = "package.folder"` makes folder/NAME.yaml `lab.NAME`."""
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    found = {}
    for entry in entry_points(group=ENTRY_POINTS):
        # Finding only the top package imports nothing.
        top, *below = entry.module.split(".")
        spec = find_spec(top)
        for location in (spec and spec.submodule_search_locations) or ():
            for file in sorted(Path(location, *below).glob("*.yaml")):
                found[f"{entry.name}.{file.stem}"] = file
    return found


def overlay(below: Entries, above: Entries) -> Entries:
    """Return the keys of `below` overridden by `above`. `in`, `with`, `out` and `env` merge entry by entry."""
    merged = below.overridden_by(above)
    for key in _MERGED:
        merged.entries[key] = below.section(key).overridden_by(above.section(key))
    outputs = merged.section("out").entries
    for name, node in above.section("out").entries.items():
        # So that `{temp: true}` need not repeat the path.
        if isinstance(node, Entries) and (under := below.section("out").entries.get(name)):
            under = under if isinstance(under, Entries) else Entries({"path": under}, under.position)
            kept = {
                key: one
                for key, one in under.entries.items()
                if key not in _PLACES or node.entries.keys().isdisjoint(_PLACES)
            }
            outputs[name] = Entries(kept, under.position, under.key_positions).overridden_by(node)
    return merged


def read_step_file(path: str, problems: Problems, named_by: Scalar | None = None) -> Entries:
    node = read_document(path, problems, named_by.position if named_by else None)
    if named_by and isinstance(node, Entries) and "steps" in node.entries:
        raise user_error(
            f"{named_by.text} is a pipeline", named_by.position, "call it with `pipeline`, not `use`"
        )
    checked = keys.STEP.check(node, "a step file", problems)
    if not isinstance(checked, Entries):
        raise user_error("a step file holds the keys of one step, such as `run` and `out`", node.position)
    if checked.scalar("pipeline"):
        hint = "put `pipeline` in the step itself"
        raise user_error("a step file cannot call a pipeline", checked.key_positions["pipeline"], hint)
    return checked


class Foreign(Scalar, eq=False):
    """A `use` that names a WDL task or a wrapper. It stays among the step's keys, with what it names."""

    runner: Runner | None = None


class Library:
    """Finds what a `use` names. `wrappers` has that key of each pipeline, by the name of its call."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.wrappers: dict[str, Entries] = {}

    def path_of(self, named: Scalar) -> str:
        """Return the local path of a file that is named by its path or by a git address."""
        fetched = self.sources.locate(named.text, named.position)
        return fetched or os.path.join(os.path.dirname(named.position.file), named.text)

    def wrappers_folder(self, at: Position) -> str:
        """Return the folder of the wrappers for a place in a pipeline, which has them from its caller if it names none."""
        calls = ("", *(with_callers(at.call) if at.call else ()))
        keys = next((self.wrappers[call] for call in reversed(calls) if call in self.wrappers), None)
        if not keys or not (source := keys.scalar("source")):
            hint = (
                "add `wrappers: {source: URL_OR_FOLDER, version: TAG_OR_COMMIT}` at the top of the pipeline"
            )
            raise user_error("the pipeline does not say where wrappers come from", at, hint)
        is_remote, version = is_url(source.text) or source.text.startswith("git@"), keys.text("version")
        place = (
            source.text.removeprefix("git+") if is_remote else locate(source.text, folder_of(source.position))
        )
        if not is_remote and not os.path.isdir(place):
            raise user_error(f"there is no folder {place}", source.position)
        if is_remote and not version:
            raise user_error(
                "wrappers from a repository need a `version`", source.position, "name a tag or a commit"
            )
        if is_remote or (version and any(os.path.exists(f"{place}/{name}") for name in (".git", "HEAD"))):
            return self.sources.checkout(place, version, source.position, without="test")
        return place

    def foreign_keys(self, use: Scalar, step: Entries) -> Entries | None:
        """Return the keys that a wrapper or a WDL task gives a step, or None if `use` names neither."""
        at = use.position
        runner: Runner
        if use.text.startswith("wrapper:"):
            from workflow.yaml.loading.wrapper import Wrapper

            top, name = self.wrappers_folder(at), use.text.removeprefix("wrapper:").strip().strip("/")
            if ".." in name.split("/") or not any(
                os.path.isfile(f"{top}/{name}/{script}") for script in WRAPPER_SCRIPTS
            ):
                hint = suggest(name, wrappers_in(top))
                raise user_error(
                    f'there is no wrapper "{name}"',
                    at,
                    hint if hint and "mean" in hint else "`wf steps --search WORD` finds some",
                )
            script = next(path for one in WRAPPER_SCRIPTS if os.path.isfile(path := f"{top}/{name}/{one}"))
            runner, keys = Wrapper(script, at), Entries({}, at)
            if os.path.isfile(environment := f"{top}/{name}/environment.yaml"):
                keys = Entries({"conda": Scalar(environment, at, set_by=environment)}, at, {"conda": at})
        elif is_wdl(use.text):
            require_wdl(at)
            from workflow.yaml.loading import wdl_step

            runner = task = wdl_step.read_task(self.path_of(use), self.sources, at)
            keys = wdl_step.keys_of(task, step, at)
        else:
            return None
        keys = overlay(keys, step)
        keys.entries["use"] = Foreign(use.text, at, runner=runner)
        return keys


def wrappers_in(top: str) -> list[str]:
    """Return the names of the wrappers below a folder."""
    found = []
    for folder, below, files in os.walk(top):
        below[:] = sorted(name for name in below if name != "test" and not name.startswith("."))
        found += [os.path.relpath(folder, top)] if not set(files).isdisjoint(WRAPPER_SCRIPTS) else []
    return found


def require_wdl(at: Position | None) -> None:
    from importlib.util import find_spec

    if not find_spec("WDL"):
        raise user_error("WDL needs the miniwdl package", at, "install it with: pip install 'wf-engine[wdl]'")


def expand_use(step: Entries, library: Library, problems: Problems, depth: int = 0) -> Entries:
    """Return a step's keys laid over those of the step file that it uses, if any."""
    actions = [action for action in ACTIONS if step.scalar(action)]
    if len(actions) > 1:
        message = (
            f"a step has one of run, python, iterate, use and pipeline, but this has {' and '.join(actions)}"
        )
        raise user_error(message, step.key_positions[actions[1]], "split it into two steps")
    use = step.scalar("use")
    if not use:
        return step
    if depth > limits.NESTING:
        raise user_error("these step files use each other in a circle", use.position)
    if foreign := library.foreign_keys(use, step):
        return foreign
    used = expand_use(read_step_file(_find(use, library), problems, use), library, problems, depth + 1)
    expanded = overlay(used, step)
    del expanded.entries["use"]
    expanded.entries |= {key: node for key, node in used.entries.items() if key == "use"}
    return expanded


def _find(use: Scalar, library: Library) -> str:
    if use.text.endswith((".yaml", ".yml")) or is_url(use.text):
        return library.path_of(use)
    if file := built_in_steps().get(use.text) or installed_steps().get(use.text):
        return str(file)
    hint = suggest(use.text, built_in_steps() | installed_steps())
    hint = f"{hint} (a step file ends in .yaml)"
    raise user_error(f'there is no step "{use.text}" to use', use.position, hint)
