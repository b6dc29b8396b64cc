"""A task's manifest, which is all that it declares, as text; its hash, the fingerprint; and how two differ.

Stored results are recognised by their fingerprints, so what is written here must not change without a
migration.
"""

import os
import re
from collections.abc import Callable, Sequence

import msgspec

from steps.files import digest_of
from workflow.model.addresses import without_secrets
from workflow.model.errors import abbreviate
from workflow.model.names import PRIVATE, is_url
from workflow.model.records import Begun, Manifest, Result
from workflow.model.task import (
    AfterRef,
    Awaited,
    File,
    Flagged,
    Joined,
    Lines,
    OutputFileRef,
    OutputRef,
    RuntimeValue,
    Step,
    Task,
    Value,
    ValueList,
)

_OF_A_RESULT = (OutputRef, OutputFileRef, AfterRef)
_MANY_FILES = 16
FINGERPRINT_VERSION = 1
# In a dry run: what a task that would run first will write.
UNKNOWN = "\0"
# In a dry run: the digest of an attempt that has yet to be made, and so differs from any that was.
NEW_ATTEMPT = f"#{'0' * 32}"
# With an output's name, the label of the entry that says that it is a value of some type, or a glob.
TYPE_OF = "the type of out."
_LONGEST = 240
_encode = msgspec.json.Encoder(order="sorted").encode
_DIGEST = re.compile(r" ?#[0-9a-f]{32}")
_FILE = re.compile(r'("(?:[^"\\]|\\.)*") #([0-9a-f]{32})')
_FILTERS = re.compile(r'( \| (lines|(join|flag)\("[^"]*"\)))+$')


def fingerprint(manifest: Manifest) -> str:
    return digest_of(_encode([FINGERPRINT_VERSION, manifest]))


def name_of(label: str) -> str:
    """Return a manifest's label as a sentence calls it: a placeholder loses its braces."""
    return label.removeprefix("${{ ").removesuffix(" }}")


def digest_of_files(result: Result, paths: Sequence[str]) -> str:
    return digest_of("\0".join([f"{path}\0{result.files[path].digest}" for path in sorted(paths)]).encode())


def _quoted(text: str) -> str:
    return _encode(text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")).decode()


class Describer:
    """Writes tasks' manifests, describing each value as text and each file by its name and digest."""

    def __init__(
        self,
        project: str,
        digest: Callable[[str], str],
        keeps_secrets: bool = False,
        stamp: Callable[[str], str] | None = None,
    ) -> None:
        """`digest` gives a file's or a folder's, or UNKNOWN while it is still being read.

        `keeps_secrets`: addresses are written whole, as the first release wrote them. `stamp` takes the place
        of `digest` for inputs, in a provisional manifest.
        """
        self._shown: Callable[[str], str] = str if keeps_secrets else without_secrets
        self._project, self._digest, self._of_input = project, digest, stamp or digest
        self._lists: dict[ValueList, str] = {}
        # By task and output, for those of many files: the result that was last described, and its digest.
        self._folders: dict[tuple[str, str], tuple[Result, str]] = {}
        # The entries that all of a step's tasks have, and the label and index of each of its fingerprinted fields.
        self._steps: dict[Step, tuple[Manifest, list[tuple[str, int]]]] = {}
        # In a dry run: the tasks that are sure to run.
        self.will_run: set[Task] = set()

    def manifest(self, task: Task) -> Manifest:
        step = task.step
        if not (known := self._steps.get(step)):
            places = [(one.label, place) for place, one in enumerate(step.fields) if one.is_fingerprinted]
            known = self._steps[step] = step.recipe | each_entry(step), places
        manifest, values = known[0].copy(), task.values
        if step.software:
            manifest.update(
                (label, _short(text)) for label, text in step.software.manifest(self._digest).items()
            )
        if task.key and not step.is_positional:
            manifest["key"] = ", ".join(map(_quoted, task.key))
        assert values is not None
        for label, place in known[1]:
            text = self._describe(values[place])
            manifest[label] = text if len(text) <= _LONGEST and UNKNOWN not in text else _short(text)
        return manifest

    def _describe(self, value: Value) -> str:
        if isinstance(value, str):
            return _quoted(self._shown(value) if "://" in value else value)
        if isinstance(value, _OF_A_RESULT):
            return self._describe_result(value)
        if isinstance(value, File):
            if is_url(value.path):
                return _quoted(self._shown(value.path))
            if value.tracked:
                return f"{_quoted(value.path.rpartition('/')[2])} #{self._of_input(value.path)}"
            return f"{_quoted(value.path.removeprefix(f'{self._project}/'))} (not tracked)"
        if isinstance(value, ValueList):
            return self._lists.get(value) or self._describe_list(value)
        if isinstance(value, RuntimeValue):
            return f"task.{value.name}"
        if isinstance(value, Joined):
            return f"{self._describe(value.parts)} | join({_quoted(value.separator)})"
        if isinstance(value, Flagged):
            return f"{self._describe(value.parts)} | flag({_quoted(value.flag)})"
        if isinstance(value, Lines):
            return f"{self._describe(value.parts)} | lines"
        if isinstance(value, dict):
            return (
                "{"
                + ", ".join(f"{_quoted(name)}: {self._describe(item)}" for name, item in value.items())
                + "}"
            )
        return UNKNOWN if isinstance(value, Awaited) else "none"

    def _describe_result(self, value: OutputRef | OutputFileRef | AfterRef) -> str:
        if not (result := value.task.result):
            is_sure = isinstance(value, AfterRef) and value.task in self.will_run
            return f"the run of {value.task.name} {NEW_ATTEMPT}" if is_sure else UNKNOWN
        if isinstance(value, AfterRef):
            return (
                f"the run of {value.task.name} #{digest_of((result.stands_for or result.attempt).encode())}"
            )
        if isinstance(value, OutputRef):
            path, digest = result.paths.get(value.output, ""), self._digest_of_output(result, value.output)
        else:
            path, digest = (
                value.path,
                digest_of_files(result, [one for one in value.files if one in result.files]),
            )
        producer = value.task.step.name if value.task.step.is_positional else value.task.name
        return f"{_quoted(f'{producer}/{path}')} #{digest}"

    def _digest_of_output(self, result: Result, output: str) -> str:
        if len(files := result.outputs.get(output, [])) < _MANY_FILES:
            return digest_of_files(result, files)
        known = self._folders.get(key := (result.task, output))
        if not known or known[0] is not result:
            known = self._folders[key] = result, digest_of_files(result, files)
        return known[1]

    def _describe_list(self, value: ValueList) -> str:
        text = f"[{', '.join(map(self._describe, value.items))}]"
        if NEW_ATTEMPT in text:
            return f"{len(value.items)} items {NEW_ATTEMPT}"
        if UNKNOWN in text:
            return UNKNOWN
        if len(text) > _LONGEST:
            self._lists[value] = text = f"{len(value.items)} items #{digest_of(text.encode())}"
        return text


def _short(text: str) -> str:
    if UNKNOWN in text:
        return UNKNOWN
    return text if len(text) <= 2 * _LONGEST else f"{text[:60]}… #{digest_of(text.encode())}"


def each_entry(step: Step) -> Manifest:
    """Return the manifest's entry for the columns of a step's key, if it has any."""
    return {"each": ", ".join(step.each)} if step.each else {}


def key_in(record: Result | Begun) -> dict[str, str]:
    """Return the key of a record's task, as cells by column. A sub-pipeline's column has its name there."""
    if "each" not in (manifest := record.manifest):
        return {}
    columns = (column.rpartition(PRIVATE)[2] for column in manifest["each"].split(", "))
    cells = msgspec.json.decode(f"[{manifest['key']}]") if "key" in manifest else record.task.split("/")[1:]
    return dict(zip(columns, cells, strict=True))


def differences(old: Manifest, new: Manifest) -> list[str]:
    """Return a sentence for each entry that differs between two manifests. An UNKNOWN one does not differ."""
    changed = [label for label in {**new, **old} if new.get(label) not in (old.get(label), UNKNOWN)]
    if "script" in changed:
        # Its placeholders came and went with it.
        changed = [
            label for label in changed if not label.startswith("${{") or (label in old and label in new)
        ]
    return [_explain(label, old.get(label), new.get(label)) for label in changed]


def _explain(label: str, old: str | None, new: str | None) -> str:
    name = name_of(label)
    if label == "script":
        return "the script changed"
    if label.startswith("code "):
        return f"the code in {label.removeprefix('code ')} changed"
    if label.startswith("after ") and old and new:
        return f"{label.removeprefix('after ')} ran, and this comes after it"
    if old is None or new is None:
        return f"{name} was {'added' if old is None else 'removed'}"
    old = without_secrets(old)
    if (olds := dict(_FILE.findall(old))) and len(news := dict(_FILE.findall(new))) + len(olds) > 2:
        changes = {
            "the content of {} changed": [file for file in news if olds.get(file, news[file]) != news[file]],
            "it gained {}": [file for file in news if file not in olds],
            "it lost {}": [file for file in olds if file not in news] if news else [],
        }
        if told := [text.format(abbreviate(files)) for text, files in changes.items() if files]:
            return f"{name}: {', and '.join(told)}"
    before, now = (_FILTERS.sub("", _DIGEST.sub("", text)) for text in (old, new))
    if before == now and not _DIGEST.search(new):
        before, now = old, new
    if before == now and before.endswith(" items"):
        return f"{name}: some of its {now} changed"
    if before == now:
        return f"{name}: the content of {now} changed"
    return f"{name} changed from {before} to {now}"
