"""The variables that tell common libraries how many threads to start."""

from collections.abc import Mapping

THREAD_VARIABLES = (
    *(
        f"{library}_NUM_THREADS"
        for library in "OMP OPENBLAS MKL BLIS NUMEXPR NUMBA RAYON R_DATATABLE".split()
    ),
    *("NUMEXPR_MAX_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS"),
    *("GOMAXPROCS", "LOKY_MAX_CPU_COUNT"),
)


# These libraries go by OMP_NUM_THREADS unless their own variable is set.
_BEFORE_OMP = tuple(f"{library}_NUM_THREADS" for library in "OPENBLAS MKL BLIS NUMEXPR".split())


def thread_settings(env: Mapping[str, str], cpus: int | None, script: str = "") -> dict[str, str]:
    """Return the thread variables that a step's `env` leaves out. They follow its OMP_NUM_THREADS, or else `cpus`."""
    threads = env.get("OMP_NUM_THREADS", "").partition(",")[0]
    threads = threads if threads.isdecimal() else str(cpus or "")
    left = (*env, *(_BEFORE_OMP if "OMP_NUM_THREADS=" in script else ()))
    return {name: threads for name in THREAD_VARIABLES if threads and name not in left}
