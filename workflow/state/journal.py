"""The append-only journal, and the state that its lines add up to."""

import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from steps.files import write_atomically
from workflow.problems import mistake
from workflow.state.layout import Layout, shown
from workflow.state.records import (
    AnyLine,
    Begun,
    Dropped,
    Failed,
    Forced,
    Hashed,
    Header,
    Needs,
    Result,
    Shelved,
    Tools,
)

FORMAT = 1
_DECODER: msgspec.json.Decoder[AnyLine] = msgspec.json.Decoder(AnyLine)
_ENCODER = msgspec.json.Encoder()


class Journal:
    """Until `open`, it is only read, and what is recorded stays in memory."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.journal
        self.header: Header | None = None
        self.results: dict[str, Result] = {}
        # For each task, oldest first.
        self.stale: dict[str, list[Result]] = {}
        self.begun: dict[str, Begun] = {}
        self.failed: dict[str, Failed] = {}
        self.hashed: dict[str, Hashed] = {}
        self.needs: dict[str, Needs] = {}
        self.tools: dict[str, Tools] = {}
        self.forced: set[str] = set()
        self._count = 0
        self._descriptor: int | None = None
        self._unwritten: list[AnyLine] = []
        self._is_synced = self._ends_whole = True
        with suppress(FileNotFoundError, NotADirectoryError), open(self._path, "rb") as file:
            for text in file:
                self._count += 1
                self._ends_whole = text.endswith(b"\n")
                try:
                    line = _DECODER.decode(text)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue  # A torn line costs only itself.
                self._apply(line)

    def _apply(self, line: AnyLine) -> None:
        if isinstance(line, Result):
            self._forget(line.task, line.attempt)
            self.begun.pop(line.task, None)
            self.failed.pop(line.task, None)
            self.forced.discard(line.task)
            self.results[line.task] = line
        elif isinstance(line, Begun):
            self.begun[line.task] = line
        elif isinstance(line, Hashed):
            self.hashed[line.path] = line
        elif isinstance(line, Failed):
            self.begun.pop(line.task, None)
            self.failed[line.task] = line
        elif isinstance(line, Shelved):
            if result := self.results.pop(line.task, None):
                self.stale.setdefault(line.task, []).append(result)
        elif isinstance(line, Dropped):
            self._forget(line.task, line.attempt)
            for latest in (self.results, self.begun, self.failed):
                if line.task in latest and latest[line.task].attempt == line.attempt:
                    del latest[line.task]
        elif isinstance(line, Needs):
            self.needs[line.task] = line
        elif isinstance(line, Tools):
            self.tools[line.step] = line
        elif isinstance(line, Forced):
            (self.forced.update if line.is_due else self.forced.difference_update)(line.tasks)
        elif line.format > FORMAT:
            raise mistake(
                f"{shown(self._path)} was written by a later version of wf", hint="upgrade wf to use it"
            )
        else:
            self.header = line

    def _forget(self, task: str, attempt: str) -> None:
        if task in self.stale and (kept := [old for old in self.stale.pop(task) if old.attempt != attempt]):
            self.stale[task] = kept

    def open(self, pipeline: str) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        if not self.header:
            self.record(Header(FORMAT, pipeline))
            self.sync()

    def record(self, line: AnyLine) -> None:
        self._apply(line)
        if self._descriptor is not None:
            self._unwritten.append(line)

    def flush(self) -> None:
        """After this, the lines outlive the process."""
        if self._unwritten and self._descriptor is not None:
            lines, self._unwritten, self._is_synced = self._unwritten, [], False
            self._count += len(lines)
            data = (b"" if self._ends_whole else b"\n") + _ENCODER.encode_lines(lines)
            self._ends_whole = False
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._path) from None
            self._ends_whole = True

    def sync(self) -> None:
        """After this, they outlive the host."""
        self.flush()
        if not self._is_synced and self._descriptor is not None:
            os.fsync(self._descriptor)
            self._is_synced = True

    def close(self, *, compact: bool = False) -> None:
        """Compacts if asked to, or if a third of the lines have been overtaken by later ones."""
        self.sync()
        live = len(self.results) + 2 * len(self.stale) + len(self.hashed) + len(self.failed) + len(self.needs)
        if self._descriptor is not None and (compact or self._count > 1.5 * live + 1000):
            write_atomically(self._path, _ENCODER.encode_lines(list(self._live_lines())), durable=True)
        self.abandon()

    def abandon(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _live_lines(self) -> Iterator[AnyLine]:
        assert self.header
        yield self.header
        for task, results in self.stale.items():
            for result in results:
                yield from (result, Shelved(task))
        for lines in (self.results, self.failed, self.begun, self.needs, self.tools):
            yield from lines.values()
        yield Forced(sorted(self.forced & (self.results.keys() | self.stale.keys())))
        yield from (line for line in self.hashed.values() if os.path.exists(line.path))
