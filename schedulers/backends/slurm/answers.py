"""What Slurm's errors, job states and reasons for waiting mean for a task.

The words are those of src/common/slurm_errno.c and src/common/job_state_reason.c, in Slurm 22.05 to 26.05.
"""

import re

from schedulers.backends.base import JobState
from schedulers.backends.commands import Answers, BackendError, Closed, Full, TooLarge, Unavailable, UserFull

# What is not here is permanent.
ANSWERS: Answers = (
    ("Invalid job array specification", TooLarge),
    (r"QOSMaxSubmitJobPerUserLimit|AssocMaxSubmitJobLimit", UserFull),
    (r"GrpSubmitJobsLimit|MaxSubmitJobsPerAccount|MaxJobCount|queue full|temporarily", Full),
    # sbatch names the limit first. The sentence that follows speaks of a "job submit limit" whichever it was.
    (r"\b(QOS|Assoc)(Max|Min|Grp)|\bMax\w+Per(Account|User)", BackendError),
    ("job submit limit", UserFull),
    (
        r"partition not available|Partition in DOWN state|System submissions disabled|maintenance reservation",
        Closed,
    ),
    (r"reservation not usable now|Required node not available|configuration not available now", Closed),
    (r"unable to contact|timed out|connect failure|connection (refused|reset|rejected|forced)", Unavailable),
    (r"zero bytes|transport endpoint|standby mode|communication|munge|unexpected message", Unavailable),
    (r"Message (send|receive) failure|missing socket|Unable to process \w+ .*file descriptor", Unavailable),
    (r"Protocol authentication error|Rate limit exceeded|I/O error writing script", Unavailable),
)

ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
}  # fmt: skip
STATES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_FED"), JobState.QUEUED),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), JobState.HELD),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
    **dict.fromkeys(ENDED, JobState.ENDED),
}

_NEVER_STARTS = re.compile(
    r"Partition(Config|TimeLimit)|BadConstraints|DependencyNeverSatisfied|QOSMin|Max\w+Per(Job|Node)(Limit)?$"
    r"|MaxMemPerLimit"
)
# The limits on minutes are budgets, which no job's end frees. Those on "RunMinutes" are not.
_NEEDS_A_PERSON = re.compile(
    r"Partition(Down|Inactive|NodeLimit)|JobHeld|JobHoldMaxRequeue|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|Reservation(Deleted|Invalid)|QOSUsageThreshold|Grp\w*(?<!Run)Minutes|GrpWallLimit|ReqNodeNotAvail, (Reserved|Unavail)"
    r"|held|FrontEndDown",
)
_OF_THE_USER = re.compile(r"Max\w+PerUser|AssocMaxJobsLimit")


def state_of_pending(reason: str, user_runs_jobs: bool) -> JobState:
    """Return whether a job that is pending for this reason will start by itself, needs a person, or never starts."""
    if _NEVER_STARTS.search(reason):
        return JobState.STUCK
    # With nothing else running, it is the job itself that is over the user's limit.
    if _NEEDS_A_PERSON.search(reason) or (_OF_THE_USER.search(reason) and not user_runs_jobs):
        return JobState.HELD
    return JobState.QUEUED
