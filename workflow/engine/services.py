"""Opening all that a run works with: the lock, the journal, the lanes and the workers in the background."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedulers.protocol import Event
from steps.attempt import Attempt, Fetched
from workflow.engine.chronicle import Chronicle
from workflow.engine.forcing import Forcing
from workflow.engine.hashing import HashingJobs
from workflow.engine.inventories import Inventories
from workflow.engine.lanes import Lanes, jobs_by_attempt
from workflow.engine.options import Observer, Options
from workflow.engine.provisioning import Provisioner
from workflow.engine.recovery import end_orphans, finished_meanwhile, of_another_each
from workflow.engine.reporter import Reporter, Undeclared
from workflow.engine.running import RunningTasks
from workflow.engine.safeguards import FoundFiles, refuse_ending_jobs
from workflow.engine.sharing import Sharing
from workflow.engine.sizing import Sizer
from workflow.model.errors import plural, user_error
from workflow.model.frontend import Frontend
from workflow.model.manifest import key_in
from workflow.model.software import InstallDirs
from workflow.reuse.recording import Recorder
from workflow.reuse.surroundings import Surroundings
from workflow.reuse.versions import Versions
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.lock import Lock
from workflow.state.results import Results, check_ownership, recorded_outcome

if TYPE_CHECKING:
    from workflow.engine.shipping import Shipper


class Services:
    """What lasts for a whole run, and is shared by its passes."""

    def __init__(self, frontend: Frontend, options: Options, observer: Observer) -> None:
        self._frontend, self.options, self.observer = frontend, options, observer
        self.layout = Layout(options.results)
        self.reporter = Reporter(frontend, self.layout, observer)
        self.undeclared, self._versions = Undeclared(observer.notice), Versions()
        # Nothing more is started.
        self.is_stopping = False
        self._sent: dict[str, dict[str, Fetched]] = {}

    def open(
        self,
        post: Callable[[Event | Callable[[], None]], None],
        on_cancel: Callable[[], None],
        undo: ExitStack,
    ) -> None:
        """Take the results folder, and recover what a dead run left. `post` hands an event to the run's loop."""
        frontend, layout, notify = self._frontend, self.layout, self.observer.notice
        check_ownership(layout, None, frontend.name)
        if layout.storage.url and (profile := frontend.site.profile).has_cluster and not profile.runs_images:
            message = (
                f"the jobs of {profile.scheduler} need the results on a shared file system, and not in S3"
            )
            raise user_error(message, hint="name a folder with -o, and give the address to --publish")
        self.lock = Lock(layout, notify)
        undo.callback(self.lock.release)
        self.lock.on_cancel = on_cancel
        self.journal = Journal(layout)
        check_ownership(layout, self.journal, frontend.name)
        refuse_ending_jobs(frontend, layout, self.journal)
        self.found = FoundFiles(frontend, layout, self.journal)
        if not self.options.allow_missing:
            self.found.refuse_losses()
        if self.journal.frozen:
            # It raises if a frozen result is among them, and nothing has been changed yet.
            of_another_each(frontend, self.journal)
        undo.callback(self.journal.abandon)
        self.journal.open(frontend.name)
        if self.journal.damaged:
            notify(
                f"warning: passed over {plural(self.journal.damaged, 'damaged line')} of {display_path(layout.journal)}"
            )
        self.results = Results(layout, self.journal, self.lock.confirm, notify)
        self.digests = Digests(self.journal, layout, post)
        undo.callback(self.digests.close)
        self.history = Chronicle(frontend, self.options, layout, self.journal, self.lock.run)
        self.reporter.report.run, self.reporter.report.user = (
            self.history.record.number,
            self.history.record.user,
        )
        self._recover()
        self.found.note(frontend)
        self.forcing = Forcing(frontend, self.journal, self.options)
        self.forcing.discard_checkpoints(layout)
        os.makedirs(layout.attempt(self.lock.run))
        undo.callback(_remove_if_empty, layout.attempt(self.lock.run))
        self.inventories = Inventories(layout.attempt(self.lock.run))
        undo.callback(self._remove_inventories)
        self.sharing = Sharing(layout, self.journal, self.lock.run, post, notify)
        self.provisioner = Provisioner(InstallDirs(layout.own, frontend.site.store), post, notify)
        undo.callback(self.provisioner.close)
        self.lanes = Lanes(frontend, frontend.site, self.options, layout, self.lock.run, post)
        sizer = Sizer(frontend, self.journal, self.lanes, layout.results, notify)
        undo.callback(sizer.share)
        self.running = RunningTasks(layout, self.journal, self.lanes, self.lock.run, self.observer, sizer)
        self.hashing = HashingJobs(
            layout, self.lock.run, frontend.site.most, self._submit_unless_stopping, notify
        )
        if frontend.site.profile.has_cluster and (size := frontend.site.profile.offloads_hashing_over):
            self.digests.elsewhere = size, self.hashing.read

    def _remove_inventories(self) -> None:
        if not any(begun.is_job for begun in self.journal.begun.values()):
            self.inventories.remove()

    def _submit_unless_stopping(self, attempt: Attempt) -> None:
        if not self.is_stopping:
            self.lanes.scheduler.submit(attempt)

    def recorder_for(self, frontend: Frontend) -> Recorder:
        return Recorder(Surroundings(frontend, self.layout, self.journal, self.digests), self._versions)

    def shipper_for(self, now: Surroundings) -> "Shipper | None":
        if not self.layout.storage.url:
            return None
        from workflow.engine.shipping import Shipper
        from workflow.s3.mirror import mirror_of

        return Shipper(mirror_of(self.layout), self._sent, now)

    def _recover(self) -> None:
        if ended := end_orphans(self.layout, self.journal):
            self.observer.notice(f"ended the processes of {plural(ended, 'task')} that a dead run had left")
        finished = list(finished_meanwhile(self.recorder_for(self._frontend)))
        job_ids = (
            jobs_by_attempt(self.layout) if any(one.is_job for one in self.journal.begun.values()) else {}
        )
        for begun in self.journal.begun.values():
            if begun.is_job and (outcome := recorded_outcome(self.layout, begun)) and outcome.failure:
                job = job_ids.get(self.layout.attempt(begun.attempt), "")
                self.history.failed(begun.task, begun.attempt, key_in(begun), replace(outcome, job=job), None)
        for result, folder in finished:
            self.history.succeeded(result, job_ids.get(self.layout.attempt(result.attempt), ""))
            # Earlier results stay, since the pipeline may have been changed back to one of them.
            self.results.commit(result, folder)
        if finished:
            self.observer.notice(
                f"adopted {plural(len(finished), 'task')} that finished while no wf was running"
            )
        outdated = of_another_each(self._frontend, self.journal)
        for task in outdated:
            self.results.move_to_stale(task)
            self.results.tidy(task)
        if outdated:
            self.observer.notice(
                f"moved {plural(len(outdated), 'result')} to {display_path(self.layout.stale)}: `each` changed"
            )


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
