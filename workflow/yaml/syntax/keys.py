"""Every key of a pipeline and of a profile."""

from collections.abc import Callable
from functools import partial

from steps.values import VALUE_TYPES, parse_count, parse_truth
from workflow.model.site import RUNTIMES
from workflow.model.units import AUTO, parse_gpu_type, parse_memory_mb, parse_seconds
from workflow.yaml.syntax.shapes import Anything, Either, KeyedMap, ListOf, MapOf, Shape, Text

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,99}"
VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
PARAM_TYPES = ("text", "int", "float", "bool", "file", "dir", "list")
SOFTWARE = ("conda", "container", "modules")

_TEXT = Text()
_TEXTS = Either(_TEXT, ListOf(_TEXT))
_TRUTH = Text(parse_truth)
_parse_from_0 = partial(parse_count, least=0)


def _named(value: Shape) -> MapOf:
    return MapOf(value, NAME, "use letters, digits, _ and -, and start with a letter")


def parse_pack(text: str) -> int | None:
    """Return the number of tasks for one job, or None for "auto"."""
    try:
        return None if text == "auto" else parse_count(text)
    except ValueError:
        raise ValueError("write auto, or a number of tasks") from None


_PARAM = KeyedMap(
    {
        "type": (Text(choices=PARAM_TYPES), "What it holds. Default: text"),
        "default": (_TEXTS, "Its value if it is not set. With none, it must be set"),
        "choices": (ListOf(_TEXT), "The values that it may have"),
        "help": (_TEXT, "Shown by `wf run PIPELINE --help`"),
        "optional": (_TRUTH, "It may be left unset, and is then absent"),
        "track": (_TRUTH, "false for a file or folder too big or too busy to fingerprint"),
    }
)

_TABLE = KeyedMap(
    {
        "file": (_TEXT, "A sample sheet: a path, a param or a step's output"),
        "files": (_TEXTS, "Many sheets as one table: paths, or patterns whose {captures} become columns"),
        "values": (Either(MapOf(_TEXTS), ListOf(MapOf(_TEXT))), "Columns that multiply, or a list of rows"),
        "glob": (Either(_TEXT, MapOf(_TEXT)), "A pattern with {captures}, or several that must pair up"),
        "paths": (_TEXTS, "The columns that hold files or folders"),
        "columns": (_TEXTS, "Columns that must exist; the table then has no others"),
        "optional": (_TEXTS, "Columns that the sheet may lack; their cells are then absent"),
        "number": (MapOf(_TEXTS), "A new column that counts the rows of each group from 1"),
        "rename": (MapOf(_TEXT), "Our name for a column of the sheet"),
        "section": (_TEXT, "The worksheet or [Section] to read"),
        "header": (_TRUTH, "false if the sheet has none: `columns` then names its columns, in order"),
        "base": (_TEXT, "The folder that its paths start from. Default: the sheet's"),
        "partial": (_TRUTH, "Rows that this table does not cover stay, with its cells absent"),
        "where": (_TEXT, "Keeps the rows for which it holds, and the rows of other tables that join them"),
        "unique": (
            Either(_TEXT, ListOf(_TEXTS)),
            "Columns whose cells may not repeat. A nested list is a combination",
        ),
        "choices": (MapOf(_TEXTS), "The cells that a column may have"),
    }
)

_OUTPUT = KeyedMap(
    {
        "path": (_TEXTS, "Inside the task's folder. A folder ends in /. Several are a list of files"),
        "glob": (_TEXT, "A pattern: the output is the list of files that match"),
        "type": (Text(choices=VALUE_TYPES), "Makes it a value, which other steps and `when` can read"),
        "optional": (_TRUTH, "The task may leave it out"),
        "temp": (_TRUTH, "Deleted once all its consumers have succeeded"),
    }
)

_COUNT = Text(parse_count, templated=True)
_ENV = MapOf(_TEXT, VARIABLE, "use letters, digits and _")
_PASS_ENV = (_TEXTS, "all, none, or the names of the variables that ranks inherit")
_PROGRAM = KeyedMap(
    {
        "command": (_TEXTS, "Its words"),
        "ranks": (_COUNT, "How many run it"),
        "hosts": (_TEXTS, "The only hosts that it may use"),
        "env": (_ENV, "Variables to set"),
        "pass_env": _PASS_ENV,
        "dir": (_TEXT, "The folder that it starts in"),
    }
)
_MPI = KeyedMap(
    {
        "ranks": (_COUNT, "Default: every slot"),
        "nodes": (_COUNT, "How many nodes to ask for"),
        "per_node": (_COUNT, "How many ranks on each"),
        "options": (_TEXTS, "More words for the launcher"),
        "map_by": (Text(choices=("slot", "node", "fill")), "How ranks are dealt to nodes"),
        "oversubscribe": (_TRUTH, "Allow more ranks than slots"),
        "pass_env": _PASS_ENV,
        "programs": (ListOf(_PROGRAM), "Several programs in one MPI world"),
        "start_timeout": (Text(parse_seconds), "How long the ranks may take to start"),
    }
)


def _growing(parse: Callable[[str], int]) -> Shape:
    amount = Text(parse, templated=True)
    parts = {
        AUTO: (amount, "What to ask for until the step's tasks have shown what they need"),
        "base": (amount, "What every task asks for"),
        "per_gb": (amount, "More, for each GB of its inputs"),
    }
    return Either(Text(lambda text: text == AUTO or parse(text), templated=True), KeyedMap(parts))


PLACEMENT: dict[str, tuple[Shape, str]] = {
    "kind": (Text(choices=("standard", "generator", "non-parallel", "exclusive")), "Decides its lane"),
    "cpus": (_COUNT, "Default 1"),
    "memory": (_growing(parse_memory_mb), "For the whole task, such as 500M, 4G or auto"),
    "time": (_growing(parse_seconds), "Such as 90s, 2h, 1d, 01:30:00 or auto"),
    "gpus": (Text(_parse_from_0, templated=True), "Default 0"),
    "gpu_type": (Text(parse_gpu_type, templated=True), "The cluster's name for the kind of GPU"),
    "queue": (_TEXT, "The cluster's queue or partition"),
    "hosts": (_TEXTS, "The nodes that it may run on"),
    "native": (_TEXT, "More options for the cluster's scheduler"),
    "retries": (Text(_parse_from_0), "How often to try again. Default 0"),
}

_SOFTWARE: dict[str, tuple[Shape, str]] = {
    "env": (_ENV, "Variables to set"),
    "conda": (_TEXTS, "Packages, an environment file, or the folder of an environment"),
    "container": (_TEXT, "An image: a file, a sandbox, or a name in a registry"),
    "modules": (_TEXTS, "Environment modules to load"),
}

STEP = KeyedMap(
    {
        "run": (_TEXT, "A bash script"),
        "python": (_TEXT, "file.py:function or package.module:function"),
        "iterate": (_TEXT, "file.py:Class, which maps, reduces and updates until it is done"),
        "use": (_TEXT, "A step file, a built-in or installed step, wrapper:NAME or FILE.wdl#TASK"),
        "pipeline": (_TEXT, "A pipeline file to call. `with` sets its params"),
        "each": (_TEXTS, "Columns: one task for each distinct combination"),
        "when": (_TEXT, "Keeps the rows for which it holds"),
        "in": (_named(_TEXTS), "Named files: a path, or one placeholder"),
        "with": (_named(Anything()), "Named values"),
        "out": (_named(Either(_TEXT, ListOf(_TEXT), _OUTPUT)), "Named outputs"),
        **PLACEMENT,
        "on_failure": (Text(choices=("fail", "skip")), "skip: the run goes on without a task that fails"),
        "labels": (_TEXTS, "Names by which a profile can pick it"),
        "after": (_TEXTS, "Steps to wait for, with no file between them"),
        "always": (_TRUTH, "Never reuse its result"),
        "secrets": (_TEXTS, "Variables to pass on, and never store, show or fingerprint"),
        "tools": (_TEXTS, "Programs that must be on its PATH"),
        **_SOFTWARE,
        "mpi": (_MPI, "Run as ranks, which may span nodes"),
        "partitions": (_TEXTS, "What an `iterate` step maps over"),
        "max_rounds": (_COUNT, "Default 1000"),
        "chunk_size": (_COUNT, "Send and reduce NumPy arrays in chunks of this many elements"),
        "recoveries": (Text(_parse_from_0, templated=True), "Lost workers to replace. Default 10"),
        "description": (_TEXT, "Shown in plans"),
    },
    refused={
        **dict.fromkeys(("shell", "script", "command"), 'did you mean "run"?'),
        **dict.fromkeys(("input", "inputs"), 'did you mean "in"?'),
        **dict.fromkeys(("output", "outputs"), 'did you mean "out"?'),
        "label": 'did you mean "labels"?',
        "publish": "list what is published under `publish`, at the top of the pipeline",
        "threads": 'did you mean "cpus"?',
        "resources": "write `cpus`, `memory` and `time` in the step itself",
        "params": 'did you mean "with"?',
        "pack": "set it in a profile, under `steps`",
    },
)

PIPELINE = KeyedMap(
    {
        "name": (_TEXT, "Marks the results folder as this pipeline's. Default: the file's name"),
        "description": (_TEXT, "Shown by `wf run PIPELINE --help`"),
        "params": (_named(Either(_TEXT, ListOf(_TEXT), _PARAM)), "What a user may set"),
        "tables": (_named(_TABLE), "Rows, from which steps make their tasks"),
        "wrappers": (
            KeyedMap(
                {"source": (_TEXT, "A git repository, or a folder"), "version": (_TEXT, "A tag or a commit")}
            ),
            "Where `use: wrapper:NAME` finds Snakemake's wrappers",
        ),
        "defaults": (STEP, "Step keys for every step"),
        "steps": (_named(STEP), "What to run"),
        "outputs": (_named(_TEXTS), "What a pipeline that calls this one sees"),
        "publish": (MapOf(_TEXT), "Paths in the published folder, each with the output that goes there"),
    }
)

PARAMS_FILE = MapOf(_TEXTS)

CONDA_FILE = KeyedMap(
    {
        "name": (_TEXT, "Ignored"),
        "prefix": (_TEXT, "Ignored"),
        "channels": (ListOf(_TEXT), "Default: conda-forge"),
        "dependencies": (ListOf(Either(_TEXT, KeyedMap({"pip": (ListOf(_TEXT), "For pip")}))), "Packages"),
    },
    refused={"variables": "set them in the step's `env`"},
)

_PACK = (Text(parse_pack), "Tasks of one step in one job: a number, or auto")
_CONTAINER = KeyedMap(
    {
        "runtime": (Text(choices=RUNTIMES), "Default: the first of these on PATH"),
        "options": (_TEXTS, "More words for its `exec` or `run`, such as --nv"),
    }
)

_GPUS = KeyedMap(
    {
        "request": (_TEXT, "The cluster's options for {gpus} of any type"),
        "typed_request": (_TEXT, "The same for a step with {gpu_type}"),
        "devices": (_TEXTS, "Those that the pool hands out. Default: all that wf can see"),
    }
)

_MAX = KeyedMap(
    {
        "cpus": (Text(parse_count), "Such as 32"),
        "memory": (Text(parse_memory_mb), "Such as 250G"),
        "time": (Text(parse_seconds), "Such as 2d"),
    }
)

_OFFLOAD = KeyedMap(
    {
        "generators": (_TRUTH, "Run generators in jobs"),
        "hashing_over": (Text(parse_memory_mb), "Hash larger files in jobs, such as 1G"),
    }
)

# A profile also has `scheduler`, and a section for each back end that is installed.
PROFILE = KeyedMap(
    {
        "queue": (_TEXT, "For steps that name none"),
        "native": (_TEXT, "Options for every job"),
        "max_jobs": (Text(parse_count), "At most this many jobs queued or running"),
        "poll_interval": (_TEXT, "The least time between two listings of the jobs"),
        "offload": (_OFFLOAD, "What a cluster takes off the host that runs wf"),
        "pack": _PACK,
        "grace": (_TEXT, "How long to wait for a file to show"),
        "update_interval": (_TEXT, "How often live values are read"),
        "hostfile": (_TEXT, "The hosts of MPI steps, where there is no cluster"),
        "launcher": (_TEXTS, "The MPI launcher, such as mpirun, mpiexec.mpich or srun --mpi=pmix"),
        "store": (_TEXT, "A folder in which projects share generators' results and software"),
        "software": (
            Text(choices=("declared", "host")),
            "host: the tools on PATH, in place of any conda or container",
        ),
        "on_end": (_TEXT, "A command that is given the run's JSON when the run ends, in any way"),
        "container": (_CONTAINER, "How images are run"),
        "gpus": (_GPUS, "How GPUs are asked for, and which this host has"),
        "max": (_MAX, "The most that any task asks for"),
        "publish": (
            KeyedMap({"mode": (Text(choices=("link", "copy", "symlink")), "Default link")}),
            "How files are published",
        ),
        "steps": (
            MapOf(KeyedMap({**PLACEMENT, **_SOFTWARE, "pack": _PACK})),
            "Overrides, by name, pattern or label:NAME",
        ),
    },
)
