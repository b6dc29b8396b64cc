"""Working out what made the results, and from what, without writing anything.

Only the journal says what happened, and it names inputs briefly. So their paths come from the pipeline as it is
today, and are believed only where they give the very text that the journal has.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from workflow.engine.as_they_are import AsTheyAre, Traced
from workflow.model.errors import PipelineError, user_error
from workflow.model.frontend import Frontend, ParamValue
from workflow.model.manifest import name_of
from workflow.model.records import Manifest
from workflow.model.targets import Targets
from workflow.model.task import File, OutputFileRef, OutputRef, Value, leaves
from workflow.reuse.anchors import Anchors
from workflow.reuse.sweep import sweep
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.status import last_invocation

_USERINFO = re.compile(r"(?<=://)[^/\s@]*@")
_QUERY = re.compile(r'(://[^\s?"]*)\?[^\s"]+')


@dataclass
class Setting:
    """A param of the last run, and where its value is from."""

    param: ParamValue
    source: str


class Provenance:
    """The results of a folder, beside the pipeline that made them as it is today."""

    def __init__(self, layout: Layout, load: Callable[[], Frontend]) -> None:
        self.layout, self.journal, self._invocation = layout, Journal(layout), last_invocation(layout)
        self.anchors = anchors_of_last_run(layout)
        self.frontend: Frontend | None = None
        # Why `load` failed to give the pipeline, if it did. Less can be said without it.
        self.obstacle = ""
        try:
            frontend = load()
            if self.journal.header and frontend.name != self.journal.header.pipeline:
                raise user_error(f'its file is now the pipeline "{frontend.name}"')
            self.frontend = frontend
        except PipelineError as error:
            self.obstacle = next(problem.message for problem in error.problems if not problem.warning)
        except OSError as error:
            self.obstacle = f"{error.filename}: {error.strerror}"

    def settings(self) -> list[Setting]:
        """Return the params. Only those that were typed are recorded; the others are read again, and say so."""
        last = self._invocation
        given = last.params.items() if last else ()
        typed = {name: shlex.join(value) if isinstance(value, list) else value or "" for name, value in given}
        paths = (*reversed(last.params_files), last.pipeline) if last else ()
        files = [os.path.basename(path) for path in paths if path]
        source = f"{' or '.join(files) or 'the pipeline'}, read for this report"
        params = {name: ParamValue(name, value) for name, value in typed.items()}
        params |= {param.name: param for param in (self.frontend.params if self.frontend else ())}
        return [
            Setting(
                replace(param, value=without_credentials(typed.get(name, param.value))),
                "--set" if name in typed else source,
            )
            for name, param in params.items()
        ]

    def trace(self, *targets: str, reads_large: bool) -> Iterator[Traced]:
        """Yield the results that the targets need, as `AsTheyAre.results` does. Call it only once."""
        if self.frontend:
            yield from AsTheyAre(self.frontend, self.layout, self.journal, reads_large).results(
                Targets(targets)
            )

    def outdated(self) -> dict[str, str]:
        """Return the tasks whose results the pipeline would not reuse today, each with the reason. It calls `trace`."""
        found = {
            one.task.name: "; ".join(one.changes) for one in self.trace(reads_large=False) if one.changes
        }
        if self.frontend:
            found |= dict.fromkeys(
                sweep(self.frontend, self.journal, found).dropped, "the pipeline no longer has this task"
            )
        return found

    def path_of(self, file: File | OutputRef | OutputFileRef) -> str:
        if isinstance(file, File):
            return file.path
        assert file.task.result
        path = file.task.result.paths[file.output] if isinstance(file, OutputRef) else file.path
        return os.path.normpath(f"{self.layout.current(file.task.name)}/{path}")


def anchors_of_last_run(layout: Layout) -> Anchors:
    """Return what recorded paths are relative to, without loading the pipeline."""
    last = last_invocation(layout)
    file = os.path.abspath(os.path.join(last.typed_in(layout.results), last.pipeline)) if last else ""
    return Anchors(os.path.dirname(file) or os.getcwd(), layout.results)


def files_in(value: Value) -> list[File | OutputRef | OutputFileRef]:
    return [leaf for leaf in leaves([value]) if isinstance(leaf, File | OutputRef | OutputFileRef)]


def given(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    """Yield the label, name and recorded text of each manifest entry that is an input or a setting, and not code."""
    for label, text in manifest.items():
        name = name_of(label)
        if label not in ("script", "function", "each", "key") and not name.startswith(("code ", "out.")):
            yield label, name, text


def without_credentials(text: str) -> str:
    """Return the text without its URLs' passwords and queries, since reports are passed around."""
    return _QUERY.sub(r"\1?…", _USERINFO.sub("", text)) if "://" in text else text
