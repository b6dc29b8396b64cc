"""The PBS and LSF back ends, on programs that give recorded answers.

PBS's are cut from those of OpenPBS 23.06. LSF's are put together from its manual, the messages in the open
releases of its library, and public reports of `bjobs -json`.
"""

import json

import pytest
from clusters.fixtures import wrap_programs

from schedulers.backends import open_backend
from schedulers.backends.base import Batch, JobState, Queue
from schedulers.backends.commands import BackendError, Closed, Full, TooLarge, Unavailable, UserFull
from schedulers.profile import Profile
from steps.attempt import Failure, Resources

PROGRAMS = "qsub qselect qstat qdel pbsnodes bsub bjobs bkill bparams bqueues lshosts".split()
ASKED = Resources(8, 32768, 5400, "long", ("n1", "n2"), "-p 5", gpus=2)


@pytest.fixture
def system(tmp_path):
    def system(name, settings=None, **answers):
        """Each answer is a program's output, or (output, errors) for one that fails."""
        for program, answer in answers.items():
            for suffix, text in zip(
                ("out", "err"), [answer, ""] if isinstance(answer, str) else answer, strict=True
            ):
                (tmp_path / f"{program}.{suffix}").write_text(text)
        script = f'at={tmp_path}/${{0##*/}}; printf "%s\\n" "$@" > $at.words; cat > $at.in'
        script += "; cat $at.out; cat $at.err >&2; test ! -s $at.err"
        path = wrap_programs(tmp_path / "bin", dict.fromkeys(PROGRAMS, script))
        return open_backend(name, Profile(name, sections={name: settings or {}}), {"PATH": path})

    system.words = lambda program: "|".join((tmp_path / f"{program}.words").read_text().splitlines())
    system.input = lambda program: (tmp_path / f"{program}.in").read_text()
    return system


def batch(size=1, asked=ASKED, ids=()):
    return Batch("wf-a-1", "", "/jobs", size, asked, True, [*ids])


def summary(listing):
    return {
        index: (one.id, one.state, one.ending.failure if one.ending else one.reason)
        for (_, index), one in listing.items()
    }


def test_qsub_is_given_one_chunk_and_an_array(system):
    pbs = system("pbs", {"project": "p1", "select": "model=rome"}, qsub="109[].head\n")
    assert pbs.submit(batch(2), "the script") == ["109[1].head", "109[2].head"]
    assert system.words("qsub") == (
        "-l|select=1:ncpus=8:mem=32768mb:host=n1:ngpus=2:model=rome|-l|walltime=01:30:00|-q|long|-P|p1|-l|place=excl|-p|5"
        "|-J|1-2|-r|y|-f|-N|wf-a-1|-m|n|-j|oe|-o|/dev/null|--|/bin/bash|-c|the script"
    )


def test_bsub_is_given_one_host_an_array_and_none_of_the_users_variables(system):
    answer = "Note from the site\nJob <77> is submitted to queue <long>.\n"
    lsf = system("lsf", {"memory_per_slot": True, "project": "p1"}, bsub=answer)
    assert lsf.submit(batch(2), "the script") == ["77[1]", "77[2]"]
    assert system.words("bsub") == (
        "-n|8|-M|32768MB|-R|span[hosts=1] rusage[mem=4096MB]|-W|1:30|-m|n1 n2|-x|-q|long|-P|p1|-gpu|num=2|-p|5"
        "|-J|wf-a-1[1-2]|-rn|-env|none|-cwd|/|-o|/dev/null"
    )
    assert system.input("bsub") == "#!/bin/bash\nthe script\n"


@pytest.mark.parametrize(
    ("name", "said", "kind"),
    [
        ("pbs", "qsub: Unknown queue", BackendError),
        ("pbs", "qsub: Job violates queue and/or server resource limits", BackendError),
        ("pbs", "qsub: would exceed queue generic's per-user limit", UserFull),
        ("pbs", "qsub: Maximum number of jobs in 'Q' state for user ann already in queue workq", UserFull),
        ("pbs", "qsub: would exceed complex's per-project limit", Full),
        ("pbs", "qsub: Array job exceeds server or queue size limit", TooLarge),
        ("pbs", "qsub: Queue is not enabled", Closed),
        ("pbs", "Connection refused\nqsub: cannot connect to server head (errno=15010)", Unavailable),
        ("lsf", "long: No such queue. Job not submitted.", BackendError),
        ("lsf", "MEMLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.", BackendError),
        ("lsf", "Request aborted by esub. Job not submitted.", BackendError),
        ("lsf", "User <ann>: Pending job threshold reached. Retrying in 60 seconds...", UserFull),
        ("lsf", "Group <lab>: Pending job threshold reached. Retrying in 60 seconds...", Full),
        ("lsf", "Job array index too large. Job not submitted.", TooLarge),
        ("lsf", "long: Queue has been closed. Job not submitted.", Closed),
        ("lsf", "batch system daemon not responding ... still trying", Unavailable),
    ],
)
def test_a_refusal_is_permanent_passing_or_in_need_of_a_person(system, name, said, kind):
    with pytest.raises(BackendError) as raised:
        system(name, qsub=("", said), bsub=("", said)).submit(batch(), "true")
    assert (type(raised.value), str(raised.value)) == (kind, said.replace("\n", "; "))


def subjob(index, state, *lines):
    more = "".join(f"    {line}\n" for line in lines)
    more += f"    array_id = 109[].head\n    array_index = {index}\n"
    return f"Job Id: 109[{index}].head\n    Job_Name = wf-a-1\n    job_state = {state}\n{more}\n"


NODES = "".join(
    f"n1[{n}]\n     state = offline\n     resources_available.host = n1\n     resources_available.mem = 16gb\n"
    "     resources_available.ncpus = 4\n\n"
    for n in range(2)
)
WAITS = "Not Running: Insufficient amount of resource: ncpus"
NEVER = "comment = Can Never Run: Insufficient amount of resource: mem (R: 500gb A: 8\n\tgb T: 8gb)"
OVER_TIME = (
    "comment = Job run at Wed Dec 30 at 04:06 on (n1:ncpus=1) and exceeded resou\n\trce walltime",
    "Exit_status = -29",
)


def test_qstat_tells_of_each_subjob_even_if_another_job_has_just_ended(system):
    records = (
        f"Job Id: 109[].head\n    Job_Name = wf-a-1\n    job_state = B\n    comment = {WAITS}\n\n"
        + subjob(1, "X", *OVER_TIME)
        + subjob(2, "X", "Exit_status = -27")
        + subjob(3, "R")
        + subjob(4, "S")
        + subjob(5, "Q")
        + subjob(6, "H")
        + subjob(7, "H", "comment = job held, too many failed attempts to run")
        + "Job Id: 110.head\n    Job_Name = another\n    job_state = R\n"
    )
    pbs = system(
        "pbs", qselect="109[].head\n110.head\n111.head\n", qstat=(records, "qstat: Unknown Job Id 111.head")
    )
    assert summary(pbs.list({"wf-a-1": batch(7)})) == {
        1: ("109[1].head", JobState.ENDED, Failure.TIME),
        2: ("109[2].head", JobState.ENDED, Failure.MEMORY),
        3: ("109[3].head", JobState.RUNNING, ""),
        4: ("109[4].head", JobState.SUSPENDED, "suspended"),
        5: ("109[5].head", JobState.QUEUED, WAITS),
        6: ("109[6].head", JobState.HELD, "held"),
        7: ("109[7].head", JobState.STUCK, Failure.LOST),
    }
    assert pbs.user_has_jobs


@pytest.mark.parametrize(("memory_mb", "state"), [(32768, JobState.HELD), (32769, JobState.STUCK)])
def test_a_pbs_job_that_can_never_run_fails_only_if_no_host_would_do_were_it_in_service(
    system, memory_mb, state
):
    pbs = system("pbs", qselect="109[].head\n", qstat=subjob(1, "Q", NEVER), pbsnodes=NODES)
    assert pbs.list({"wf-a-1": batch(asked=Resources(8, memory_mb))})["wf-a-1", 1].state is state


def test_the_history_of_pbs_says_why_a_job_ended(system):
    pbs = system("pbs", qstat=subjob(1, "F", *OVER_TIME))
    [ending] = pbs.explain(batch(ids=["109[1].head"]), [1]).values()
    assert ending.failure is Failure.TIME and ending.reason.endswith("exceeded resource walltime)")
    without = system("pbs", qstat=("", "qstat: PBS is not configured to maintain job history"))
    assert without.explain(batch(ids=["109[1].head"]), [1]) == {}


def bjobs(*jobs):
    blank = dict.fromkeys(("EXIT_CODE", "EXIT_REASON", "PEND_REASON"), "")
    records = [
        blank | {"JOBID": "77", "JOBINDEX": str(n), "JOB_NAME": f"wf-a-1[{n}]"} | job
        for n, job in enumerate(jobs, 1)
    ]
    return "LSF is processing your request. Please wait ...\n" + json.dumps(
        {"COMMAND": "bjobs", "RECORDS": records}
    )


def test_bjobs_tells_of_each_element(system):
    new, shut = "New job is waiting for scheduling", "The queue is inactivated by the administrator"
    cases = [
        ({"STAT": "PEND", "PEND_REASON": f" {new};"}, JobState.QUEUED, new),
        ({"STAT": "PEND", "PEND_REASON": f"{shut};"}, JobState.HELD, shut),
        ({"STAT": "PSUSP"}, JobState.HELD, "PSUSP"),
        ({"STAT": "RUN"}, JobState.RUNNING, "RUN"),
        ({"STAT": "SSUSP"}, JobState.SUSPENDED, "SSUSP"),
        ({"STAT": "UNKWN"}, JobState.UNREACHABLE, "UNKWN"),
        ({"STAT": "DONE"}, JobState.ENDED, Failure.LOST),
        ({"STAT": "EXIT", "EXIT_REASON": "TERM_OWNER: job killed by owner"}, JobState.ENDED, Failure.LOST),
        (
            {"STAT": "EXIT", "EXIT_CODE": "130", "EXIT_REASON": "TERM_MEMLIMIT: job killed"},
            JobState.ENDED,
            Failure.MEMORY,
        ),
        (
            {"STAT": "EXIT", "EXIT_CODE": "140", "EXIT_REASON": "TERM_RUNLIMIT: job killed"},
            JobState.ENDED,
            Failure.TIME,
        ),
        (
            {"STAT": "EXIT", "EXIT_REASON": "TERM_PREEMPT: job killed after preemption"},
            JobState.ENDED,
            Failure.PREEMPTED,
        ),
    ]
    listing = system("lsf", bjobs=bjobs(*(job for job, _, _ in cases))).list({"wf-a-1": batch(len(cases))})
    assert summary(listing) == {n: (f"77[{n}]", *case[1:]) for n, case in enumerate(cases, 1)}


def test_bjobs_tells_of_a_single_job_and_of_none(system):
    single = bjobs({"STAT": "RUN", "JOBINDEX": "0", "JOB_NAME": "wf-a-1"})
    assert summary(system("lsf", bjobs=single).list({"wf-a-1": batch()})) == {
        1: ("77", JobState.RUNNING, "RUN")
    }
    assert system("lsf", bjobs=("", "No job found")).list({"wf-a-1": batch()}) == {}


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("pbs", {"qselect": ("", "qselect: cannot connect to server head (errno=15010)")}),
        (
            "pbs",
            {
                "qselect": "109[].head",
                "qstat": (subjob(1, "R"), "qstat: Unknown Job Id 1\nqstat: End of File"),
            },
        ),
        ("lsf", {"bjobs": ("", "LSF is down. Please wait ...")}),
        ("lsf", {"bjobs": bjobs({"STAT": "RUN"})[:-9]}),
        ("lsf", {"bjobs": ""}),
    ],
)
def test_a_broken_listing_is_never_taken_for_one_with_no_jobs(system, name, answers):
    with pytest.raises(Unavailable):
        system(name, **answers).list({"wf-a-1": batch()})


@pytest.mark.parametrize(
    ("name", "program", "ended"),
    [
        ("pbs", "qdel", "qdel: Job has finished 109.head"),
        ("lsf", "bkill", "Job <77>: Job has already finished"),
    ],
)
def test_cancelling_passes_over_only_jobs_that_have_ended(system, name, program, ended):
    system(name, **{program: ("", ended)}).cancel(["1", "2"])
    assert system.words(program) == "1|2"
    with pytest.raises(Unavailable):
        system(name, **{program: ("", f"{ended}\nConnection refused")}).cancel(["1", "2"])


def test_lsf_says_what_queues_and_hosts_it_has(system):
    lsf = system(
        "lsf",
        bparams="Default Queues:  normal idle\nMBD_SLEEP_TIME used for calculations: 10 seconds\n",
        lshosts="HOST_NAME type model cpuf ncpus maxmem maxswp server RESOURCES\n"
        "a X86_64 Intel 2.0 12 131039M 20479M Yes (mg wan)\nb X86_64 Intel 4.4 16 62.5G 2G Yes ()\n"
        "c UNKNOWN UNKNOWN 1.0 - - - No ()\n",
        bqueues="QUEUE_NAME PRIO STATUS MAX JL/U JL/P JL/H NJOBS PEND RUN SUSP\n"
        "normal 30 Open:Active - - - - 0 0 0 0\nnight 40 Closed:Inact_Win - - - - 0 0 0 0\n",
    )
    assert lsf.survey().queues == [
        Queue("normal", True, True, 16, 131039),
        Queue("night", False, False, 16, 131039),
    ]
