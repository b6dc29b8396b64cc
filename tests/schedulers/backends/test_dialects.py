"""The options written for each system behind DRMAA. Only Grid Engine's are also run for real."""

import pytest

from schedulers.backends.base import Batch
from schedulers.backends.drmaa.dialects import DrmaaSettings, choose_dialect, native_specification
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Resources

ASKED = Resources(8, 32 * 1024, 90_001, "long", ("n1", "n2"))


def options(dialect, asked, exclusive=False, native=None, **site):
    profile = Profile("drmaa", queue="short", native=native)
    return native_specification(
        dialect, Batch("wf-a", "drmaa", "/jobs/a", 1, asked, exclusive), profile, DrmaaSettings(**site)
    )


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (
            "gridengine",
            "-b y -shell no -r n -notify -pe smp 8 -l h_vmem=4096M -l h_rt=90001 -l hostname=n1|n2"
            " -q long -A lab",
        ),
        (
            "slurm",
            "--no-requeue --nodes=1 --ntasks=1 --cpus-per-task=8 --mem=32768 --time=25:01:00 --nodelist=n1"
            " --partition=long --account=lab --exclusive",
        ),
        ("torque", "-r n -l nodes=n1:ppn=8 -l mem=32768mb -l walltime=25:00:01 -q long -A lab"),
        (
            "pbs",
            "-r n -l select=1:ncpus=8:mem=32768mb:host=n1 -l walltime=25:00:01 -q long -A lab -l place=excl",
        ),
        (
            "lsf",
            '-rn -n 8 -M 32768 -R "span[hosts=1] rusage[mem=4096]" -W 25:01 -m "n1 n2" -q long -P lab -x',
        ),
    ],
)
def test_every_resource_is_spelt_in_the_systems_words(dialect, expected):
    assert options(dialect, ASKED, exclusive=True, account="lab") == expected


def test_memory_is_rounded_up_in_the_sites_unit():
    assert "h_vmem=334M" in options("gridengine", Resources(3, 1000))
    assert "-M 2 " in options("lsf", Resources(1, 1025), memory_unit="GB")
    assert "rusage[mem=2048]" in options("lsf", Resources(4, 2), memory_unit="KB", memory_per_slot=False)


def test_the_steps_own_options_come_last():
    assert options("pbs", Resources(native="-p 2"), native="-p 1\n").endswith(" -q short -p 1 -p 2")


@pytest.mark.parametrize(
    ("system", "dialect"),
    [
        ("SGE 8.1.9", "gridengine"),
        ("UGE 8.6.4", "gridengine"),
        ("OGS/GE 2011.11", "gridengine"),
        ("SLURM 22.5.8", "slurm"),
        ("Torque", "torque"),
        ("PBS Professional", "pbs"),
        ("IBM Spectrum LSF 10.1", "lsf"),
    ],
)
def test_the_dialect_follows_the_librarys_name_for_its_system(system, dialect):
    assert choose_dialect(DrmaaSettings(), system) == dialect


def test_an_unknown_system_needs_the_dialect_set():
    with pytest.raises(SchedulerError, match=r'"Condor": set drmaa\.dialect to one of gridengine, slurm'):
        choose_dialect(DrmaaSettings(), "Condor")
    assert choose_dialect(DrmaaSettings("pbs"), "Condor") == "pbs"
