"""The lock on results in S3, whose heartbeat also saves their state."""

import errno
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from steps.s3.client import S3, Conflict
from workflow.s3.state import State
from workflow.state.layout import Layout
from workflow.state.lock import BEAT_SECONDS, PATIENCE_SECONDS, busy, live_holder, own_holder, request_cancel


class Lease:
    """Making one takes the lock, or raises `BusyError`. With `cancels`, a live run is first asked to stop."""

    def __init__(
        self, s3: S3, state: State, layout: Layout, cancels: bool, notify: Callable[[str], None]
    ) -> None:
        self._s3, self._state, self._layout = s3, state, layout
        self._own = f"{layout.storage.url}/.wf"
        self._holder = own_holder(0, os.urandom(4).hex())
        self.has_cancelled = False
        while True:
            if (holder := live_holder(layout, notify)) and not cancels:
                raise busy(layout, holder)
            if holder and not self.has_cancelled:
                self.has_cancelled = True
                s3.write(f"{self._own}/cancel-{holder.run}", b"")
                notify(f"asked the run (pid {holder.pid} on {holder.host}) to stop; waiting for it")
            elif holder:
                time.sleep(0.2)
            else:
                with suppress(Conflict):
                    # The head that was just judged, so a heartbeat since then wins.
                    state.commit(replace(state.head, number=state.head.number + 1, holder=self._holder))
                    break
        self._saving, self._ended = threading.Lock(), threading.Event()
        self._saved_at = time.time()
        self._fault: OSError | None = None
        # Objects that may go once the lines that the journal has now are saved.
        self.doomed: list[str] = []
        self._thread = threading.Thread(target=self._beat, name="wf-lease", daemon=True)

    def start(self) -> None:
        """Begin to save the state's files, which must have been restored."""
        self._thread.start()

    def save(self, is_whole: bool = False) -> None:
        with self._saving:
            if self._fault:
                raise self._fault
            # A few at a time, so that the heartbeat stays regular.
            due, began = min(len(self.doomed), 1000), time.time()
            self._holder = replace(self._holder, beats=self._holder.beats + 1)
            try:
                self._state.save(self._holder, is_whole)
                self._s3.delete(self.doomed[:due])
            except Conflict:
                self._fault = OSError(
                    errno.EBUSY, "another run has taken these results over", self._layout.storage.url
                )
                raise self._fault from None
            except OSError as error:
                self._fault = error
                raise
            self._saved_at = began
            del self.doomed[:due]

    def confirm(self, waits: bool) -> None:
        """Raise if the lock is lost. If it may be, since the last heartbeat is long ago, `waits` finds out."""
        if self._fault:
            raise self._fault
        if waits and abs(time.time() - self._saved_at) > PATIENCE_SECONDS / 3:
            self.save()

    def _beat(self) -> None:
        request = f"{self._own}/cancel-{self._holder.run}"
        try:
            while not self._ended.wait(BEAT_SECONDS):
                self.save()
                if self._s3.stat(request) and (run := live_holder(self._layout, print)):
                    self._s3.delete([request])
                    request_cancel(self._layout, run)
        except OSError as error:
            self._fault = error

    def finish(self, is_whole: bool) -> None:
        """End the heartbeat, and save and delete all that is due. Raises OSError if that fails now."""
        self._ended.set()
        if self._thread.ident:
            self._thread.join()
            while not self._fault:
                self.save(is_whole)
                if not self.doomed:
                    break
                is_whole = False

    def release(self) -> None:
        """Free the lock if that can be done. One that cannot be is taken over in time."""
        with suppress(OSError):
            if not (self._fault and self._fault.errno in (errno.EBUSY, errno.EHOSTUNREACH)):
                self._state.commit(replace(self._state.head, holder=replace(self._holder, is_released=True)))
