"""What Slurm's errors and reasons for waiting are taken to mean. The words are those of its source."""

import pytest

from schedulers.backends.base import JobState
from schedulers.backends.commands import (
    BackendError,
    Closed,
    Full,
    TooLarge,
    Unavailable,
    UserFull,
    classified,
)
from schedulers.backends.slurm.answers import ANSWERS, state_of_pending

POLICY = (
    "sbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
ERRORS = {
    BackendError: [
        "Requested node configuration is not available",
        "Invalid partition name specified",
        "Invalid account or account/partition combination specified",
        "Requested time limit is invalid (missing or exceeds some limit)",
        "Invalid generic resource (gres) specification",
        "More processors requested than permitted",
        *(
            f"{limit}; {POLICY}"
            for limit in ("MaxCpuPerAccount", "QOSMaxWallDurationPerJobLimit", "QOSMinGRES")
        ),
        *(
            f"{limit}; {POLICY}"
            for limit in ("AssocGrpCPUMinutesLimit", "MaxGRESRunMinsPerUser", "QOSMaxCpuPerUserLimit")
        ),
    ],
    UserFull: [POLICY, f"QOSMaxSubmitJobPerUserLimit; {POLICY}", f"AssocMaxSubmitJobLimit; {POLICY}"],
    Full: [
        *(
            f"{limit}; {POLICY}"
            for limit in ("AssocGrpSubmitJobsLimit", "QOSGrpSubmitJobsLimit", "MaxSubmitJobsPerAccount")
        ),
        "MaxJobCount limit reached",
        "Slurm job queue full, sleeping and retrying",
        "Slurm temporarily unable to accept job, sleeping and retrying",
    ],
    TooLarge: ["Invalid job array specification"],
    Closed: [
        "Required partition not available (inactive or drain)",
        "System submissions disabled",
        "Requested partition configuration not available now",
        "Required node not available (down, drained or reserved)",
    ],
    Unavailable: [
        "Unable to contact slurm controller (connect failure)",
        "Socket timed out on send/recv operation",
        "Zero Bytes were transmitted or received",
        "Rate limit exceeded, please retry momentarily",
        "Protocol authentication error",
        "Message receive failure",
        "Message send failure",
        "Unexpected missing socket error",
        "I/O error writing script/environment to file",
        "Slurm backup controller in standby mode",
    ],
}
REASONS = {
    JobState.QUEUED: "None Priority Resources BeginTime Licenses Reservation QOSGrpCpuLimit AssocGrpCPURunMinutesLimit "
    "JobArrayTaskLimit QOSMaxCpuPerUserLimit QOSMaxJobsPerUserLimit MaxCpuPerAccount",
    JobState.HELD: "PartitionDown PartitionInactive PartitionNodeLimit JobHeldUser JobHeldAdmin InvalidAccount InvalidQOS "
    "QOSNotAllowed QOSGrpCPUMinutesLimit AssocGrpBillingMinutes AssocGrpWallLimit ReservationDeleted",
    JobState.STUCK: "PartitionConfig PartitionTimeLimit BadConstraints DependencyNeverSatisfied QOSMinCpuNotSatisfied "
    "QOSMaxWallDurationPerJobLimit AssocMaxMemPerNode QOSMaxCpuMinutesPerJobLimit MaxMemPerLimit",
}


@pytest.mark.parametrize(("kind", "said"), [(kind, said) for kind, texts in ERRORS.items() for said in texts])
def test_an_error_is_permanent_passing_or_in_need_of_a_person(kind, said):
    assert type(classified(BackendError(f"sbatch: error: {said}"), ANSWERS)) is kind


@pytest.mark.parametrize("state", REASONS)
def test_a_pending_job_starts_by_itself_needs_a_person_or_never_starts(state):
    assert [reason for reason in REASONS[state].split() if state_of_pending(reason, True) is not state] == []


def test_a_users_limit_needs_a_person_if_no_other_job_of_theirs_runs():
    assert state_of_pending("QOSMaxCpuPerUserLimit", False) is JobState.HELD
