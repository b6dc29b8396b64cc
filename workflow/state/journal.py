"""The append-only journal, and the state that its lines add up to."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from steps.files import write_atomically
from workflow.model.errors import user_error
from workflow.model.names import is_s3
from workflow.model.records import (
    AnyLine,
    Begun,
    Dropped,
    Failed,
    Forced,
    Hashed,
    Header,
    Needs,
    Result,
    Seen,
    Shelved,
    Tools,
    Used,
)
from workflow.state import lines
from workflow.state.frozen import read_frozen
from workflow.state.layout import Layout, display_path

FORMAT = 1
_LONG_LINE, _SPARE_BYTES = 4096, 1 << 18


class Journal:
    """The state of a results folder, read from its journal. Until `open`, what is recorded stays in memory."""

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
        self.seen: dict[str, list[Used]] = {}
        # The number of the latest force; and by task, that of one that is still due, and of one carried out.
        self.forces = 0
        self.forced: dict[str, int] = {}
        self._carried_out: dict[str, int] = {}
        self._copies: dict[str, int] = {}
        self.damaged = 0
        self._count = self._size_at_open = 0
        self._descriptor: int | None = None
        self._unwritten: list[AnyLine] = []
        self._is_synced = self._ends_whole = True
        # While this is set, lines stay queued. It lets files be deleted on a disk that has no room for a line.
        self.is_held = False
        with suppress(FileNotFoundError, NotADirectoryError), open(self._path, "rb") as file:
            for text in file:
                self._count += 1
                self._ends_whole = text.endswith(b"\n")
                if line := lines.decode(text):
                    self._apply(line)
                else:
                    self.damaged += self._ends_whole
                    for line in lines.salvage(text):
                        self._apply(line)
        self.frozen = read_frozen(layout)
        for task in self.frozen.keys() - self.results.keys():
            self._apply(self.frozen[task].recorded_result())
        layout.storage.restamp(self.placed(layout))

    def placed(self, layout: Layout) -> Iterator[tuple[Result, str]]:
        """Yield every result, current or earlier, with the folder in which it belongs."""
        yield from ((result, layout.current(task)) for task, result in self.results.items())
        yield from ((old, layout.stale_folder(old)) for olds in self.stale.values() for old in olds)

    def last_force(self, task: str) -> int:
        """Return the number of a task's last force. No attempt that began before it may be reused."""
        return max(self.forced.get(task, 0), self._carried_out.get(task, 0))

    def used_by(self, ids: Iterable[str] | None) -> list[Used]:
        return [used for one in ids or () for used in self.seen.get(one, ())]

    def record_seen(self, line: Seen) -> None:
        """Record a set of used things. One that several results share is written twice, so no one line can cost them all."""
        if self._copies.get(line.id, 0) < 2:
            self.record(line)

    def _apply(self, line: AnyLine) -> None:
        if isinstance(line, Result | Begun) and line.forces > self.forces:
            # The force's own line is damaged, and its number must not be given out again.
            self.forces = line.forces
        if isinstance(line, Result):
            self._take_result(line)
        elif isinstance(line, Seen):
            self.seen[line.id] = line.used
            self._copies[line.id] = self._copies.get(line.id, 0) + 1
        elif isinstance(line, Begun):
            if unfinished := self.begun.get(line.task):
                self._overtake(line.task, unfinished.attempt)
            self.begun[line.task] = line
        elif isinstance(line, Hashed):
            self.hashed[line.path] = line
        elif isinstance(line, Failed):
            self.begun.pop(line.task, None)
            self.failed[line.task] = line
            self._overtake(line.task, line.attempt)
        elif isinstance(line, Shelved):
            if result := self.results.pop(line.task, None):
                self.stale.setdefault(line.task, []).append(result)
        elif isinstance(line, Dropped):
            self._forget(line.task, line.attempt)
            if not line.never_started and (begun := self.begun.get(line.task)):
                self._overtake(line.task, begun.attempt)
            for latest in (self.results, self.begun, self.failed):
                if line.task in latest and latest[line.task].attempt == line.attempt:
                    del latest[line.task]
        elif isinstance(line, Needs):
            self.needs[line.task] = line
        elif isinstance(line, Tools):
            self.tools[line.step] = line
        elif isinstance(line, Forced):
            self._take_force(line)
        elif line.format > FORMAT:
            raise user_error(
                f"{display_path(self._path)} was written by a later version of wf",
                hint="upgrade wf to use it",
            )
        else:
            self.header = line

    def _take_result(self, result: Result) -> None:
        task = result.task
        if stale := self.stale.get(task):
            earlier = next((old for old in stale if old.attempt == result.attempt), None)
            if not earlier and not result.is_overtaken:
                self._overtake(task, result.attempt)
            elif earlier and len(earlier.accepted) == len(result.accepted):
                result.is_overtaken |= earlier.is_overtaken or task in self.begun
            self._forget(task, result.attempt)
        current = self.results.get(task)
        if current and current.attempt == result.attempt and len(current.accepted) == len(result.accepted):
            result.is_overtaken |= current.is_overtaken or task in self.begun
        self.begun.pop(task, None)
        self.failed.pop(task, None)
        if task in self.forced and result.forces >= self.forced[task]:
            self._carried_out[task] = max(self.forced.pop(task), self._carried_out.get(task, 0))
        self.results[task] = result

    def _overtake(self, task: str, attempt: str) -> None:
        """Mark a task's results as overtaken by this attempt, which may have undone what they did elsewhere."""
        for old in self.stale.get(task, ()):
            old.is_overtaken |= old.attempt != attempt
        # A result stays in place while its temp output is remade.
        if current := self.results.get(task):
            current.is_overtaken |= current.attempt != attempt

    def _take_force(self, line: Forced) -> None:
        self.forces = max(self.forces, line.number)
        if line.is_due:
            (self._carried_out if line.is_done else self.forced).update(
                dict.fromkeys(line.tasks, line.number)
            )
        else:
            for task in line.tasks:
                self.forced.pop(task, None)

    def _forget(self, task: str, attempt: str) -> None:
        if task in self.stale and (kept := [old for old in self.stale.pop(task) if old.attempt != attempt]):
            self.stale[task] = kept

    def open(self, pipeline: str) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._size_at_open = os.fstat(self._descriptor).st_size
        if not self.header:
            self.record(Header(FORMAT, pipeline))
            self.sync()

    def record(self, line: AnyLine) -> None:
        """Apply a line to the state, and queue it to be written by `flush`."""
        self._apply(line)
        if self._descriptor is not None:
            self._unwritten.append(line)

    def flush(self) -> None:
        """Write the queued lines, so that they outlive this process."""
        if self._unwritten and self._descriptor is not None and not self.is_held:
            unwritten, self._unwritten, self._is_synced = self._unwritten, [], False
            self._count += len(unwritten)
            data = (b"" if self._ends_whole else b"\n") + b"".join(map(lines.encode, unwritten))
            self._ends_whole = False
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._path) from None
            self._ends_whole = True

    def sync(self) -> None:
        """Write the queued lines through to the disk, so that they outlive this host."""
        self.flush()
        if not self._is_synced and self._descriptor is not None:
            os.fsync(self._descriptor)
            self._is_synced = True

    def close(self, *, compact: bool = False) -> None:
        """Close the journal, compacting it if asked to, if a line is damaged, or if a third of it is obsolete."""
        self.sync()
        if self._descriptor is not None:
            live = len(self.results) + len(self.hashed) + len(self.failed) + len(self.needs)
            live += 2 * (len(self.stale) + len(self.seen))
            is_due = compact or self.damaged or self._count > 1.5 * live + 1000
            size = os.fstat(self._descriptor).st_size
            # One line may list a whole folder, so the number of lines does not tell.
            has_long_lines = size > self._size_at_open and size > _LONG_LINE * live + _SPARE_BYTES
            if is_due or (
                has_long_lines and size > 1.5 * sum(map(len, map(lines.encode, self._live_lines())))
            ):
                write_atomically(self._path, map(lines.encode, self._live_lines()), durable=True)
        self.abandon()

    def abandon(self) -> None:
        """Close the journal without writing anything more."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _live_lines(self) -> Iterator[AnyLine]:
        assert self.header
        yield self.header
        yield from self._live_seen()
        for task, results in self.stale.items():
            for result in results:
                yield from (result, Shelved(task))
        for latest in (self.results, self.failed, self.begun, self.needs, self.tools):
            yield from latest.values()
        yield Forced([], number=self.forces)
        for is_done, numbers in ((True, self._carried_out), (False, self.forced)):
            tasks = defaultdict(list)
            for task, number in numbers.items():
                # Even with no result left here, since the store may have one.
                tasks[number].append(task)
            yield from (Forced(sorted(names), True, number, is_done) for number, names in tasks.items())
        yield from (line for line in self.hashed.values() if is_s3(line.path) or os.path.exists(line.path))

    def _live_seen(self) -> Iterator[Seen]:
        copies: dict[str, int] = {}
        for result in (*self.results.values(), *(old for olds in self.stale.values() for old in olds)):
            for ids in (result.seen, *(acceptance.seen for acceptance in result.accepted)):
                for one in ids or ():
                    copies[one] = copies.get(one, 0) + 1
                    if copies[one] <= 2 and one in self.seen:
                        yield Seen(one, self.seen[one])
