"""The native observer, under real programs. Nearly every run is compared with one that is not observed."""

import os
import re
import shutil
import stat
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from harness import eventually, lacking, need_tools
from steps.observing.library import LIBRARY, TRACER

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the observer is for Linux")


class Record(NamedTuple):
    kind: str
    size: int
    mtime_ns: int
    inode: int
    path: str


class Task:
    """Runs in its own folder, and finds a.txt, b.txt and sub/c.txt in $D."""

    def __init__(self, root):
        self.root, self.log = root, root / "seen"
        self.own, self.data, self.tools = root / "tasks/own", root / "data", root / "tools"
        self.tools.mkdir()
        (self.data / "sub").mkdir(parents=True)
        for name in ("a.txt", "b.txt", "sub/c.txt"):
            (self.data / name).write_text(f"{name}\n")
        self.plain = {"PATH": os.environ["PATH"], "D": str(self.data), "T": str(self.tools)}
        self.plain |= {"PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
        self.variables = {"LD_PRELOAD": LIBRARY, "WF_SEEN": f"{self.log}/{self.own}/{root / 'second'}"}

    def call(self, words, variables):
        shutil.rmtree(self.own, ignore_errors=True)
        self.own.mkdir(parents=True)
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        ended = subprocess.run(words, cwd=self.own, env=self.plain | variables, **options)
        return ended.returncode, ended.stdout, ended.stderr

    def run(self, *words, status=0, compare=True):
        expected = self.call(words, {}) if compare else None
        self.log.write_bytes(b"")
        ended = self.call(words, self.variables)
        assert ended[0] == status, ended
        assert ended == expected if compare else not ended[2], ended
        return ended[1]

    def bash(self, script, **options):
        return self.run("bash", "-ec", textwrap.dedent(script), **options)

    def python(self, script, **options):
        return self.run(sys.executable, "-c", textwrap.dedent(script), **options)

    def compile(self, name, source, *flags, compiler="gcc"):
        need_tools(compiler)
        headers = (
            "dirent dlfcn errno fcntl glob pthread signal spawn stdio stdlib string unistd sys/stat sys/wait"
        )
        includes = "".join(f"#include <{header}.h>\n" for header in headers.split())
        command = [compiler, "-w", "-D_GNU_SOURCE", "-xc", "-", "-o", self.tools / name, *flags]
        subprocess.run(command, input=includes + source, text=True, check=True)
        return str(self.tools / name)

    def script(self, name, text):
        (self.tools / name).write_text(text)
        (self.tools / name).chmod(0o755)
        return str(self.tools / name)

    @property
    def records(self):
        *whole, rest = os.fsdecode(self.log.read_bytes()).split("\0")
        assert not rest
        fields = (record.split(" ", 4) for record in whole)
        return [Record(kind, *map(int, numbers), path) for kind, *numbers, path in fields]

    def paths(self, kind):
        return {record.path for record in self.records if record.kind == kind}

    def names(self, kind):
        return {os.path.basename(path) for path in self.paths(kind)}

    @property
    def seen(self):
        """The records about $D, such as "R a.txt"."""
        inside = (record for record in self.records if Path(record.path).is_relative_to(self.data))
        return {f"{record.kind} {Path(record.path).relative_to(self.data)}" for record in inside}

    @property
    def is_marked_incomplete(self):
        return bool(self.log.stat().st_mode & stat.S_IXUSR)


@pytest.fixture
def task(tmp_path):
    if not LIBRARY:
        lacking("the observer, which installing the package builds")
    return Task(tmp_path.resolve())


def need_tracing():
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 9):
        lacking("Linux 5.9")


CAT = """
int main(int count, char **words) {
    char line[99];
    struct stat status;
    FILE *file = fopen(words[1], "r");
    return stat(words[1], &status) || !fgets(line, sizeof line, file) || fputs(line, stdout) < 0;
}
"""


def test_a_record_has_the_stat_and_the_path_as_it_was_spelled(task):
    os.utime(task.data / "a.txt", ns=(0, -1_500_000_000))
    (task.data / "odd \n name").symlink_to("a.txt")
    task.bash('cd $D; cat "sub/../odd \n name"; ls sub')
    first, *_ = records = task.records
    assert (first.kind, first.path) == ("X", shutil.which("bash"))
    file, folder = (task.data / "a.txt").stat(), (task.data / "sub").stat()
    assert ("R", 6, -1_500_000_000, file.st_ino, f"{task.data}/sub/../odd \n name") in records
    assert ("D", -1, folder.st_mtime_ns, folder.st_ino, f"{task.data}/sub") in records
    assert not task.is_marked_incomplete


def test_a_tiny_task_logs_only_its_programs_and_its_input(task):
    task.plain["LANG"] = "C.UTF-8"
    task.bash("cat $D/a.txt > out; cat out /etc/passwd /proc/version > /dev/null")
    assert {(record.kind, os.path.basename(record.path)) for record in task.records} == {
        ("X", "bash"),
        ("X", "cat"),
        ("R", "a.txt"),
    }


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("read line < a.txt", {"R a.txt"}),
        ("[ -e a.txt ]; [ -r b.txt ]; [ -e no ] || cat nor || :", {"S a.txt", "S b.txt", "M no", "M nor"}),
        ("echo sub/*", {"G sub"}),
        ("readlink -f sub; cd sub", {"F sub"}),
        ("find . -name c.txt", {"D .", "D sub"}),
        ("gzip -c a.txt | wc -c; sed -n p b.txt", {"R a.txt", "R b.txt"}),
        ("stat -c %s a.txt", {"S a.txt"}),
        ("exec 3<> a.txt 4<> new; rm new", {"U a.txt", "W new"}),
        ("mkdir d; echo > d/x; mv d/x d/y; rm -r d", {"W d", "W d/x", "W d/y"}),
        ("ln a.txt hard; unlink hard", {"R a.txt", "W hard"}),
    ],
)
def test_shell_commands(task, script, expected):
    task.bash(f"cd $D; {script}")
    assert task.seen >= expected


@pytest.mark.parametrize(
    "command",
    [
        """perl -e 'open F, "$ENV{D}/a.txt"; print <F>; -e "$ENV{D}/no"; opendir D, "$ENV{D}/sub"'""",
        """$PYTHON -c "import os; print(open('$D/a.txt').read(), os.path.exists('$D/no'), os.listdir('$D/sub'))" """,
        """Rscript -e "readLines('$D/a.txt'); file.exists('$D/no'); Sys.glob('$D/s*/*')" """,
    ],
    ids=["perl", "python", "R"],
)
def test_interpreters(task, command):
    need_tools(command.split()[0].replace("$PYTHON", sys.executable))
    task.bash(command)
    assert task.seen >= {"R a.txt", "M no", "D sub"}
    assert not task.paths("P")


def test_java(task):
    if not shutil.which("java"):
        return  # Nothing else in the project needs it, so CI does not install it.
    (task.data / "options").write_text("-version\n")
    task.bash("java @$D/options")
    assert "R options" in task.seen
    assert "modules" in task.names("R")


def test_samtools_finds_an_index_that_nobody_named(task):
    need_tools("samtools")
    (task.data / "g.fa").write_text(">a\nACGT\n")
    task.bash("samtools faidx $D/g.fa", compare=False)
    assert "W g.fa.fai" in task.seen
    assert task.bash("samtools faidx $D/g.fa a:2-3") == ">a:2-3\nCG\n"
    assert task.seen >= {"R g.fa", "R g.fa.fai"}


@pytest.mark.parametrize(
    "built", ["gcc", "gcc -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64", "musl-gcc", "musl-gcc -static"]
)
def test_the_c_library(task, built):
    if "-static" in built:
        need_tracing()
    source = """
    int main(int count, char **words) {
        struct dirent **entries;
        glob_t found;
        char file[] = "tmpXXXXXX", folder[] = "tmpXXXXXX";
        chdir(getenv("D"));
        int sub = open("sub", O_RDONLY | O_DIRECTORY);
        errno = EDOM;
        printf("%d ", openat(sub, "c.txt", count - 1));
        printf("%d ", open("b.txt", O_PATH));
        printf("%d ", fileno(fopen("a.txt", "r+")));
        printf("%d ", errno);
        printf("%d ", scandir(".", &entries, NULL, NULL));
        printf("%d ", glob("sub/*.txt", 0, NULL, &found) || puts(found.gl_pathv[0]) < 0);
        freopen("no", "r", stdin);
        printf("%d ", errno);
        creat("made", 0600), truncate("made", 1), renameat(AT_FDCWD, "made", sub, "moved"), remove("sub/moved");
        mkstemp(file), mkdtemp(folder), unlink(file), rmdir(folder);
        unlink("failed"), mkdir("failed/too", 0700);
    }
    """
    compiler, *flags = built.split()
    task.run("env", task.compile("calls", source, *flags, compiler=compiler))
    temporary = {record for record in task.seen if record.startswith("W tmp")}
    assert len(temporary) == 2
    assert task.seen - temporary - {"F ."} == {
        "F sub",
        *("R sub/c.txt", "S b.txt", "U a.txt", "D .", "D sub", "M no", "W made", "W sub/moved"),
    }
    assert task.names("X") == {"env", "calls"}


def test_own_folders_are_silent_except_for_links_that_lead_out(task):
    task.bash("""
        mkdir d ../../second; echo > d/x; echo > ${PWD%/*/*}/second/y; rm -r ${PWD%/*/*}/second
        ln -s x d/inner; ln -s $D/a.txt file; ln -s ../../../data/sub d/folder
        cat d/x d/inner file d/folder/c.txt; ls d d/folder/; [ -e no ] || :
    """)
    own = [(kind, path.removeprefix(f"{task.own}/")) for kind, *_, path in task.records if kind in "KTRDW"]
    assert own == [
        ("W", "../../second"),
        *(("K", "d/inner"), ("T", "d/x"), ("K", "file"), ("T", f"{task.data}/a.txt")),
        *(("K", "d/folder"), ("T", "d/../../../data/sub")),
        *(("R", "file"), ("R", "d/folder/c.txt"), ("D", "d/folder/")),
    ]
    assert "no" not in task.names("M")


def test_command_searches_and_the_folders_above_are_not_logged(task):
    task.plain["PATH"] = f"{task.tools}/:{task.plain['PATH']}"
    task.bash("type -P cat nothing || [ -d ${PWD%/*} -a -d / ]")
    assert not task.paths("S") | task.paths("M")


def test_repeats_are_skipped_until_the_file_changes(task):
    task.python(
        """
        import os
        os.chdir(os.environ["D"])
        for _ in range(3):
            open("a.txt").close()
            [os.path.exists(f"no{n}") for n in range(500)]
        os.truncate("a.txt", 1)
        open("a.txt").close()
        """,
        compare=False,
    )
    assert [size for kind, size, *_, path in task.records if kind == "R" and path.endswith("a.txt")] == [6, 1]
    assert sum(record.path.startswith(f"{task.data}/no") for record in task.records) == 500


def test_long_paths(task):
    deep = task.data.joinpath(*["x" * 200] * 15)
    deep.mkdir(parents=True)
    (deep / "file").touch()
    task.bash(f"cd {deep}; cat file")
    assert str(deep / "file") in task.paths("R")


IMPORTING = """
import glob, importlib, os, pathlib, sys
D = os.environ["D"]
sys.path.insert(0, D)
import colorsys
importlib.invalidate_caches()
import sched
"""


@pytest.mark.parametrize(
    "listing", ["", "os.listdir(D)", "glob.glob(D + '/*')", "list(pathlib.Path(D).glob('*'))"]
)
def test_pythons_imports_are_not_listings(task, listing):
    task.python(IMPORTING + listing)
    # Looking for .pth files, `site` lists site-packages like any other program.
    assert task.names("D") - {"site-packages"} == ({"data"} if listing else set())


def test_a_fork_servers_children_each_have_their_own_log(task):
    task.plain["LATER"] = task.variables.pop("WF_SEEN")
    (task.root / "other").touch()
    task.python(
        IMPORTING
        + textwrap.dedent("""
        open(D + "/b.txt").close()
        if not os.fork():
            for setting in (os.path.dirname(D) + "/other", os.environ["LATER"]):
                os.environ["WF_SEEN"] = setting
                open(D + "/a.txt").close()
            del os.environ["WF_SEEN"]
            importlib.invalidate_caches()
            import blake3
            os.system("cat $D/sub/c.txt")
            os._exit(0)
        os.wait()
        open(D + "/b.txt").close()
        """)
    )
    assert task.records[0].kind == "X"
    assert {record for record in task.seen if record[0] in "RD"} == {"R a.txt", "R sub/c.txt"}
    assert any(name.startswith("blake3") for name in task.names("L"))
    assert b"a.txt" in (task.root / "other").read_bytes()


def test_scripts_and_their_interpreters(task):
    need_tools("perl")
    inner = task.script("inner", "#!/usr/bin/env perl\nprint 1")
    outer = task.script("outer", f"#!/bin/sh\n{inner}")
    task.run(outer)
    assert task.paths("X") == {outer, "/bin/sh", inner, "/usr/bin/env", shutil.which("perl")}


def test_libraries_from_outside_the_system(task):
    linked, kept, closed = (task.compile(f"lib{n}.so", "int f() {}", "-shared", "-fPIC") for n in "abc")
    source = (
        'int main() { f(); return !dlopen("libb.so", RTLD_NOW) || dlclose(dlopen("libc.so.x", RTLD_NOW)); }'
    )
    closed = shutil.move(closed, f"{closed}.x")
    task.run(task.compile("loads", source, "-xnone", linked, f"-Wl,-rpath,{task.tools}", "-ldl"))
    assert task.paths("L") == {linked, kept, closed}


@pytest.mark.parametrize(
    "call",
    [
        'execl("/bin/cat", "cat", file, NULL)',
        'execlp("cat", "cat", file, NULL)',
        'execle("/bin/cat", "cat", file, NULL, NULL)',
        'execvp("cat", words)',
        'if (!vfork()) execv("/bin/cat", words); wait(NULL)',
        'fexecve(open("/bin/cat", O_RDONLY | O_CLOEXEC), words, words + 2)',
        'posix_spawnp(&pid, "cat", NULL, NULL, words, NULL); wait(NULL)',
        "return WEXITSTATUS(system(command)) != 3",
        'return WEXITSTATUS(pclose(popen(command, "w"))) != 3',
    ],
)
def test_children_stay_observed_with_an_empty_environment(task, call):
    source = f"""
    int main() {{
        char *file = "{task.data}/a.txt", *words[] = {{"cat", file, NULL}};
        char *command = "cat '{task.data}/a.txt'; echo $0 $#; exit 3";
        int pid;
        clearenv();
        {call};
    }}
    """
    assert task.run(task.compile("starts", source)).startswith("a.txt\n")
    assert "R a.txt" in task.seen
    assert "cat" in task.names("X")


def test_env_i_and_a_childs_own_setting(task):
    task.bash("env -i cat $D/a.txt; WF_SEEN= cat $D/b.txt; env -i $(seq -f V%g=1 2000) cat $D/sub/c.txt")
    assert task.seen == {"R a.txt", "R sub/c.txt"}


def test_a_users_preload_is_kept_and_comes_first(task):
    source = """
    int open(const char *name, int flags, int mode) {
        write(1, "mine\\n", 5);
        return ((int (*)())dlsym(RTLD_NEXT, "open"))(name, flags, mode);
    }
    """.replace("int open(", 'int mine(const char *, int, int) __asm__("open");\nint mine(')
    mine = task.compile("mine.so", source, "-shared", "-fPIC", "-ldl")
    assert task.bash(f"LD_PRELOAD={mine} cat $D/a.txt") == "mine\na.txt\n"
    assert "R a.txt" in task.seen
    shown = task.bash(f'LD_PRELOAD="$LD_PRELOAD {mine}" printenv LD_PRELOAD', compare=False)
    assert shown == f"{mine}:{LIBRARY}\n"


def test_address_sanitizer(task):
    task.plain["ASAN_OPTIONS"] = "detect_leaks=0"
    task.bash(task.compile("checked", CAT, "-fsanitize=address") + " $D/a.txt")
    assert "R a.txt" in task.seen


def test_awkward_moments_and_bad_pointers(task):
    allocator = """
    void *__libc_malloc(size_t);
    void *malloc(size_t size) { close(open("DATA/b.txt", O_RDONLY)); return __libc_malloc(size); }
    __attribute__((constructor)) static void early(void) { access("DATA/early", F_OK); }
    """
    source = """
    void on_signal(int number) { close(open("DATA/a.txt", O_RDONLY)); }
    void *small(void *_) { system("cat DATA/sub/c.txt"); execl("/bin/true", "true", NULL); }
    int main() {
        struct stat status;
        for (char *bad = NULL; bad < (char *)2; bad++) {
            printf("%d ", open(bad, O_RDONLY) + stat(bad, &status) + access(bad, 0) + unlink(bad));
            printf("%d ", execve(bad, NULL, NULL) + rename(bad, bad) + symlink(bad, bad) + !fopen(bad, "r"));
            printf("%d\\n", errno);
        }
        fflush(stdout);
        sigaltstack(&(stack_t){.ss_sp = malloc(SIGSTKSZ), .ss_size = SIGSTKSZ}, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1);
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, sysconf(_SC_THREAD_STACK_MIN));
        pthread_create(&thread, &attributes, small, NULL);
        return pthread_join(thread, NULL) + 1;
    }
    """
    library = task.compile("early.so", allocator.replace("DATA", str(task.data)), "-shared", "-fPIC")
    task.run(task.compile("awkward", source.replace("DATA", str(task.data)), "-xnone", library, "-pthread"))
    assert task.seen == {"M early", "R a.txt", "R b.txt", "R sub/c.txt"}


@pytest.mark.parametrize("limit", ["ulimit -f 0", "ulimit -n 4"])
def test_limits_lose_records_but_not_the_task(task, limit):
    assert task.bash(f"{limit}; cat $D/a.txt") == "a.txt\n"
    assert task.is_marked_incomplete


@pytest.mark.parametrize("log", ["/dev/full", "missing", None])
def test_without_a_log_that_works(task, log):
    del task.variables["WF_SEEN"]
    if log:
        task.variables["WF_SEEN"] = f"{task.root / log}/{task.own}"
    task.bash("cat $D/a.txt; env -i cat $D/b.txt")
    assert not task.records
    assert not (task.root / "missing").exists()


def test_a_launcher_is_marked_and_does_not_get_the_library(task):
    docker = task.script("docker", '#!/bin/sh\necho "[$LD_PRELOAD]"')
    assert task.bash(f"{docker} run --file=$D/a.txt $D/b.txt $D/sub $D/no") == "[]\n"
    assert task.paths("P") == {docker} < task.paths("X")
    assert task.seen == {"R a.txt", "R b.txt"}


def test_a_setuid_program_is_marked(task):
    program = task.compile("privileged", CAT, "-static")
    os.chmod(program, 0o4755)
    task.bash(f"{program} $D/a.txt")
    assert task.paths("P") == {program}
    assert task.seen == {"R a.txt"}


def test_a_program_of_another_class_is_marked(task):
    program = task.tools / "other"
    shutil.copy("/bin/true", program)
    with program.open("r+b") as file:
        file.seek(4)
        file.write(b"\1")
    task.bash(f"{program} || :")
    assert task.paths("P") == {str(program)}


def test_without_the_tracer_a_static_program_is_marked(task):
    task.variables["LD_PRELOAD"] = shutil.copy(LIBRARY, task.tools)
    program = task.compile("static", CAT, "-static")
    assert task.bash(f"env {program} $D/a.txt") == "a.txt\n"
    assert task.paths("P") == {program} < task.paths("X")
    assert task.seen == {"R a.txt"}


def test_the_library_is_cheap_to_load_and_needs_no_particular_c_library(task):
    need_tools("readelf")
    described = task.run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", LIBRARY)
    _, writable = re.findall(r"LOAD +(?:\S+ +){4}(\S+)", described)
    assert int(writable, 16) <= 4096
    assert not re.search(r"NEED|GLOBAL .* UND ", described)


@pytest.fixture
def traced(task):
    need_tracing()
    need_tools("busybox")
    return task


def supervisors(task):
    running = (process.info for process in psutil.process_iter(["exe", "environ"]))
    return [
        process
        for process in running
        if process["exe"] == TRACER and task.variables["WF_SEEN"] in (process["environ"] or {}).values()
    ]


def test_static_programs(traced):
    traced.bash("""
        cd $D
        busybox cat a.txt no || busybox ls sub
        busybox ln -s b.txt link; busybox mv link moved; busybox rm moved
        busybox mkdir sub || busybox mkdir made/; rmdir made
        busybox env busybox env -i /bin/cat sub/c.txt
    """)
    assert {record for record in traced.seen if record[0] not in "SMF"} == {
        *("R a.txt", "D sub", "K link", "T b.txt", "W link", "W moved", "W made", "R sub/c.txt")
    }
    assert traced.seen >= {"M no", "S sub"}
    assert traced.names("X") == {"bash", "busybox", "rmdir", "cat"}
    assert not traced.paths("P")
    eventually(lambda: not supervisors(traced))


def test_a_go_program(traced):
    need_tools("seqkit")
    (traced.data / "g.fa").write_text(">a\nACGT\n")
    (traced.data / "list").write_text(f"{traced.data}/g.fa\n")
    assert traced.bash("seqkit seq --seq --infile-list $D/list") == "ACGT\n"
    assert traced.seen >= {"R list", "R g.fa"}
    assert not traced.paths("P")
    assert not {LIBRARY, TRACER, str(traced.log)} & {record.path for record in traced.records}


def test_a_traced_program_starts_as_it_would_have(traced):
    source = """
    int main(int count, char **words) {
        sigset_t blocked, pending;
        sigprocmask(SIG_BLOCK, NULL, &blocked);
        sigpending(&pending);
        printf("%s %d %d %s ", words[0], count, atoi(words[1]) == getpid(), getenv("D"));
        printf("%lx %lx %d ", *(long *)&blocked, *(long *)&pending, signal(SIGINT, SIG_DFL) == SIG_IGN);
        printf("%d %d\\n", open("/", O_RDONLY), wait(NULL));
        return access(words[2], R_OK) + 7;
    }
    """
    script = f"""
        import os, signal
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGPIPE])
        words = ["name", str(os.getpid()), "{traced.data}/a.txt", *["x"] * 1000]
        os.execv("{traced.compile("static", source, "-static")}", words)
    """
    assert traced.python(script, status=7).startswith("name 1003 1 ")
    assert traced.seen == {"S a.txt"}


def test_the_supervisor_holds_no_pipe_and_outlives_signals_to_the_group(traced):
    source = """
    int main(int count, char **words) {
        signal(SIGTERM, SIG_IGN);
        kill(0, SIGTERM);
        if (fork()) return 0;
        close(1), close(2), alarm(100);
        while (access(words[1], F_OK)) usleep(10000);
    }
    """
    traced.bash(f"setsid {traced.compile('stays', source, '-static')} $D/go | cat", compare=False)
    assert supervisors(traced)
    (traced.data / "go").touch()
    eventually(lambda: not supervisors(traced))
    assert "S go" in traced.seen


def test_a_failed_exec_returns_its_error(traced):
    source = """
        import os, subprocess
        for name, words in [("unexecutable", []), ("cut", []), ("static", ["x" * 200_000]), ("no", [])]:
            path = os.environ["T"] + "/" + name
            for start in (subprocess.run, lambda command: os.posix_spawn(path, command, {})):
                try:
                    start([path, *words])
                except OSError as error:
                    print(error.strerror)
    """
    program = Path(traced.compile("static", CAT, "-static"))
    (traced.tools / "unexecutable").write_bytes(program.read_bytes())
    Path(traced.script("cut", "")).write_bytes(program.read_bytes()[:100])
    assert len(traced.python(source).splitlines()) == 8


def test_under_another_tasks_supervisor_a_static_program_is_marked(traced):
    (traced.root / "outer").touch()
    traced.bash(f"WF_SEEN={traced.root}/outer busybox env WF_SEEN=$WF_SEEN /bin/env busybox cat $D/a.txt")
    assert traced.names("P") == {"busybox"}
    assert "R a.txt" in traced.seen


def test_under_its_own_tasks_supervisor_it_is_not(traced):
    traced.bash("busybox env /usr/bin/env busybox cat $D/a.txt")
    assert not traced.paths("P")
    assert "R a.txt" in traced.seen


@pytest.mark.parametrize("shell", ["busybox sh", "busybox env sh"])
def test_a_static_shell_is_not_traced_because_its_signals_would_fail_its_opens(traced, shell):
    traced.bash(f"{shell} -ec 'for n in $(seq 100); do : & : < $D/a.txt; done; /bin/cat $D/b.txt'")
    assert traced.names("P") == {"busybox"}
    assert "R b.txt" in traced.seen


def test_a_program_that_hides_its_memory_is_marked(traced):
    source = """
    int main(int count, char **words) {
        if (!fork()) return prctl(4 /* PR_SET_DUMPABLE */, 0) || open(words[1], O_RDONLY) < 0;
        wait(&count);
        return count != 0;
    }
    """
    need_tools("setpriv")
    unprivileged = "" if os.getuid() else "setpriv --bounding-set=-all"
    program = traced.compile("hidden", source, "-static")
    traced.bash(f"{unprivileged} {program} $D/a.txt")
    assert traced.paths("P") == {program}
