"""`wf cancel`, for a controller that lives and for one that does not."""

import time
from collections.abc import Callable

from schedulers.profile import Profile
from workflow.engine.lanes import end_jobs
from workflow.engine.recovery import end_orphans
from workflow.model.errors import plural
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.lock import Lock, live_holder, request_cancel


def cancel(layout: Layout, profile: Profile, notify: Callable[[str], None]) -> str:
    """Returns what was done, once nothing is left running."""
    first = live_holder(layout, notify)
    if first:
        request_cancel(layout, first)
        notify(f"asked the run (pid {first.pid} on {first.host}) to stop; waiting for it")
        while (holder := live_holder(layout, notify)) and holder.run == first.run:
            time.sleep(0.1)
    lock = Lock(layout, notify)
    try:
        tasks, jobs = end_orphans(layout, Journal(layout)), end_jobs(profile, layout)
    finally:
        lock.release()
    if first:
        return "cancelled the run"
    if tasks or jobs:
        return (
            f"the run's controller is gone: cancelled {plural(jobs, 'job')} and {plural(tasks, 'local task')}"
        )
    return "nothing was running"
