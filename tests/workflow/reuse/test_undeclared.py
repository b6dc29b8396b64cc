"""What a task uses without declaring it reruns the task when it changes, and nothing else does."""

import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from harness import Project, need_tools


def script(project, name, text):
    project.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)


def on_path(project, *folders):
    project.env["PATH"] = ":".join([*(str(project.root / folder) for folder in folders), os.environ["PATH"]])


def one_step(project, run, keys=""):
    project.write("data/g.fa", "ACGT\n")
    body = "".join(f"      {line}\n" for line in run.replace("ROOT", str(project.root)).splitlines())
    project.pipeline(
        f"steps:\n  a:\n    in: {{g: data/g.fa}}\n    out: {{t: t}}\n    {keys}\n    run: |\n{body}"
    )


def reruns(project, reason):
    """The plan, the run and the log all give the reason, and then there is nothing to do."""
    assert reason in project.plan()
    done = project.run()
    assert done.submitted == {"a": 1} and reason in done.err
    assert reason in project.wf("logs", "a").out
    assert project.run().submitted == {}


READERS = {
    "cat": "cat ${{ in.g }}.fai > t",
    "redirection": 'read -r line < ${{ in.g }}.fai; echo "$line" > t',
    "typed": "cat ROOT/data/g.fa.fai > t",
    "relative": 'out=$PWD; cd "$(dirname ${{ in.g }})"; cat ../data/g.fa.fai > "$out/t"',
    "linked file": "ln -s ${{ in.g }}.fai index; cat index > t; rm index",
    "linked folder": 'ln -s "$(dirname ${{ in.g }})" d; cat d/g.fa.fai > t; rm d',
    "linked in scratch": "ln -s ${{ in.g }}.fai $TMPDIR/x; cat $TMPDIR/x > t",
    "hard link": "ln ${{ in.g }}.fai x; cat x > t; rm x",
    "copy": "cp ${{ in.g }}.* .; cat g.fa.fai > t",
    "touched first": "touch ${{ in.g }}.fai; cat ${{ in.g }}.fai > t",
    "no environment": "env -i /bin/cat ${{ in.g }}.fai > t",
    "perl": "perl -e 'open F, shift; print <F>' ${{ in.g }}.fai > t",
    "awk": "awk -v f=${{ in.g }}.fai 'BEGIN { getline x < f; print x }' > t",
    "python": f"{sys.executable} -c 'import sys; print(end=open(sys.argv[1]).read())' ${{{{ in.g }}}}.fai > t",
    "Rscript": "Rscript -e 'writeLines(readLines(commandArgs(TRUE)[1]))' ${{ in.g }}.fai > t",
    "busybox": "busybox sh -c 'cat \"$0.fai\"' ${{ in.g }} > t",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_file_beside_an_input_counts_however_it_is_read(project, reader):
    need_tools(*{reader} & {"Rscript", "busybox"})
    one_step(project, READERS[reader])
    index = project.write("data/g.fa.fai", "old\n")
    project.run()
    os.utime(index, (1, 1))
    project.write("data/notes.txt", "unrelated")
    assert project.run().submitted == {}
    project.write("data/g.fa.fai", "new\n")
    reruns(project, "data/g.fa.fai, which it read, changed")
    assert project.result("a/t") == "new\n"


def test_a_file_that_was_looked_for_counts_when_it_comes_and_goes(project):
    one_step(project, "if [ -e ${{ in.g }}.alt ]; then echo alt; fi > t")
    project.run()
    project.write("data/g.fa.alt", "")
    reruns(project, "data/g.fa.alt, which it looked for, is there now")
    assert project.result("a/t") == "alt\n"
    (project.root / "data/g.fa.alt").unlink()
    assert project.run().submitted == {} and project.result("a/t") == ""


@pytest.mark.parametrize(
    ("run", "matters", "does_not"),
    [
        ("cat ROOT/db/*.txt", "c.txt", "c.log"),
        ("ls ROOT/db", "c.log", ".DS_Store"),
        ("cat ROOT/db/*", "c", "../x"),
    ],
)
def test_a_listed_folder_counts_by_the_names_that_could_match(project, run, matters, does_not):
    one_step(project, f"{run} > t")
    project.write("db/a.txt", "a")
    project.run()
    project.write(f"db/{does_not}", "")
    assert project.run().submitted == {}
    project.write(f"db/{matters}", "c")
    reruns(project, "db, which it listed, has other files")


def test_the_files_that_a_manifest_lists_count_and_a_copy_still_reads_the_originals(project, tmp_path):
    project.write("list", f"{project.write('raw/x', 'old')}\n")
    project.pipeline("steps: {a: {in: {list: list}, out: {t: t}, run: 'xargs cat < ${{ in.list }} > t'}}")
    assert "add `in: {x: raw/x}`" in project.run().err
    assert "read raw/x" in project.wf("logs", "a").out
    copy = Project(shutil.copytree(project.root, tmp_path / "copy"), project.scratch)
    assert copy.run().submitted == {}
    project.write("raw/x", "new")
    assert copy.run().submitted == {"a": 1} and copy.result("a/t") == "new"


def test_an_index_follows_its_input_to_another_folder(project):
    project.pipeline("""
        params: {g: {type: file}}
        steps: {a: {out: {t: t}, run: "cat ${{ params.g }}.fai > t"}}
    """)
    for folder, index in (("one", "same"), ("two", "same"), ("three", "other")):
        project.write(f"{folder}/g.fa", "ACGT")
        project.write(f"{folder}/g.fa.fai", index)
    assert [project.run("--set", f"g={folder}/g.fa").submitted for folder in ("one", "two", "three")] == [
        {"a": 1},
        {},
        {"a": 1},
    ]
    assert project.result("a/t") == "other"


def test_a_large_file_is_known_by_its_content_once_the_run_has_ended(project):
    one_step(project, "head -c 1 ${{ in.g }}.bwt > t")
    index = project.write("data/g.fa.bwt", b"a" * 3_000_000)
    project.run()
    os.utime(index, (1, 1))
    assert project.run().submitted == {}
    project.write("data/g.fa.bwt", b"b" * 3_000_000)
    reruns(project, "data/g.fa.bwt, which it read, changed")


def test_a_file_whose_name_is_not_text_counts(project):
    one_step(project, "cat ROOT/db/* > t")
    project.write(os.fsdecode(b"db/caf\xe9"), "old")
    project.run()
    assert project.run().submitted == {}
    project.write(os.fsdecode(b"db/caf\xe9"), "new")
    assert project.run().submitted == {"a": 1} and project.result("a/t") == "new"


def test_what_a_task_writes_or_keeps_in_caches_and_untracked_params_never_count(project):
    project.env["HOME"] = str(project.scratch)
    project.pipeline("""
        params: {db: {type: file, default: busy.db, track: false}}
        steps:
          a:
            out: {t: t}
            run: |
              echo 1 > $SCRATCH/own; f=$(mktemp -p $SCRATCH); echo 2 > $TMPDIR/x
              cat $SCRATCH/own $f $TMPDIR/x $SCRATCH/.cache/x $SCRATCH/.toolrc ${{ params.db }}* /etc/passwd > t
              head -c 1 /dev/urandom /proc/uptime > /dev/null
    """)
    files = [project.scratch / ".cache/x", project.scratch / ".toolrc", "busy.db", "busy.db-wal"]
    for name in files:
        project.write(name, "old")
    project.run()
    for name in [*files, project.scratch / "own", *project.scratch.glob("tmp.*")]:
        project.write(name, "changed")
    assert "which it read" not in project.plan()


def test_a_file_that_changes_under_a_task_is_told_of_and_reruns_it(project):
    one_step(project, "cat ${{ in.g }}.fai > t; env WF_SEEN= sh -c 'echo newer > $0' ${{ in.g }}.fai")
    project.write("data/g.fa.fai", "old\n")
    done = project.run()
    assert done.json["results"]["outdated"] == 1 and "data/g.fa.fai changed while it ran" in done.err
    assert project.run().submitted == {"a": 1} and project.result("a/t") == "newer\n"


@pytest.mark.parametrize("change", ["mv $0 $0.old; echo WRONG > $0", "echo STRAY > $1/b"])
def test_an_input_that_was_other_only_while_it_was_read_fails_the_task(project, change):
    project.write("f", "right")
    project.write("db/a", "right")
    project.pipeline(f"""
        steps:
          a:
            in: {{f: f, db: db}}
            run: |
              elsewhere() {{ WF_SEEN= sh -c "$1" ${{{{ in.f }}}} ${{{{ in.db }}}}; }}
              elsewhere '{change}'; cat ${{{{ in.f }}}} ${{{{ in.db }}}}/*
              elsewhere 'rm -f $1/b; [ ! -e $0.old ] || mv $0.old $0'
    """)
    assert project.run(status=1).json["failures"][0]["kind"] == "input"


def test_it_counts_which_files_of_an_input_folder_are_executable(project):
    project.write("scripts/x", "#!/bin/sh\necho ran\n")
    project.pipeline("steps: {a: {in: {d: scripts}, out: {t: t}, run: 'run-parts ${{ in.d }} > t'}}")
    project.run()
    (project.root / "scripts/x").chmod(0o755)
    reruns(project, "other files in scripts are executable")
    assert project.result("a/t") == "ran\n"


def test_a_link_that_a_written_table_resolved_counts(project):
    project.pipeline("""
        tables: {found: {file: "${{ a.s }}", columns: [name, f], paths: [f]}}
        steps:
          a: {in: {d: in}, out: {s: s.csv}, run: "printf 'name,f\\\\nx,%s\\\\n' $(realpath ${{ in.d }}/x) > s.csv"}
          use: {each: [name], out: {t: t}, run: "cat ${{ f }} > t"}
    """)
    first, second = project.write("one/x", "same"), project.write("two/x", "same")
    (link := project.root / "in/x").parent.mkdir()
    link.symlink_to(first)
    project.run()
    link.unlink()
    link.symlink_to(second)
    first.write_text("other")
    assert project.run().submitted == {"a": 1} and project.result("use/x/t") == "same"


UPSTREAM = """
    params: {x: 1, note: a}
    steps:
      up:
        out: {done: done}
        run: "mkdir done.idx; echo ${{ params.x }} > done.idx/k; echo ${{ params.note }} > log; touch done"
      map: {out: {m: m}, run: "echo ${{ up.done }}.idx/k > m"}
      a: {out: {t: t}, run: "xargs cat < ${{ map.m }} > t"}
"""


def test_an_undeclared_file_of_a_task_further_up_counts_once_that_task_has_run(project):
    project.pipeline(UPSTREAM)
    assert "make it an output of up" in project.run().err
    assert project.run("--set", "note=b").submitted == {"up": 1}
    assert list(
        project.wf("plan", "pipeline.yaml", "--json", "--set", "x=2").json["steps"]["a"]["maybe"]
    ) == ["a"]
    assert project.run("--set", "x=2").submitted == {"up": 1, "a": 1} and project.result("a/t") == "2\n"


def test_a_reader_waits_for_a_task_that_nothing_but_its_reads_links_it_to(project):
    project.pipeline(f"""
        params: {{x: 1}}
        steps:
          a: {{out: {{t: t}}, run: "cat {project.root}/results/up/t > t"}}
          up: {{out: {{t: t}}, run: "sleep 0.3; echo ${{{{ params.x }}}} > t"}}
    """)
    project.run("up")
    project.run()
    assert project.run("--set", "x=2").submitted == {"up": 1, "a": 1} and project.result("a/t") == "2\n"


@pytest.mark.parametrize(
    "run",
    [
        "echo ${GENOME:-none}",
        "printenv GENOME",
        "perl -e 'print $ENV{GENOME}'",
        "bash ROOT/helper.sh",
        "awk 'BEGIN { print ENVIRON[\"GENOME\"] }'",
    ],
)
def test_an_inherited_variable_counts_and_only_its_digest_is_kept(project, run):
    one_step(project, f"{run} > t")
    project.write("helper.sh", "echo $GENOME")
    project.env["GENOME"] = "hg19"
    assert "inherits GENOME" in project.run().err
    project.env |= {"GENOME": "hg38"}
    reruns(project, "the variable GENOME changed")
    assert "hg38" in project.result("a/t") and "hg38" not in project.result(".wf/journal.jsonl")


def test_another_login_node_copy_and_order_of_the_path_rerun_nothing(project, tmp_path):
    one_step(
        project, 'tool ${{ in.g }}.fai > t; echo "$USER $HOME $HOSTNAME ${SLURM_JOB_ID-} $API_TOKEN $DATA"'
    )
    project.write("data/g.fa.fai", "index")
    script(project, "bin/tool", 'cat "$1"')
    on_path(project, "bin", "empty")
    project.env |= {"USER": "ada", "API_TOKEN": "one", "DATA": f"{project.root}/data"}
    project.run()
    copy = Project(
        shutil.copytree(project.root, tmp_path / "copy", copy_function=shutil.copy), project.scratch
    )
    shutil.rmtree(project.root)
    copy.env |= {
        "USER": "ben",
        "HOME": "/",
        "SLURM_JOB_ID": "7",
        "API_TOKEN": "two",
        "DATA": f"{copy.root}/data",
    }
    assert copy.run().submitted == {}
    on_path(copy, "empty", "bin")
    assert copy.run().submitted == {}
    copy.write("data/g.fa.fai", "rebuilt")
    assert copy.run().submitted == {"a": 1}


def test_a_program_reruns_exactly_the_tasks_that_ran_it_and_its_undoing_costs_nothing(project):
    script(project, "bin/tool", "echo v1")
    script(project, "bin/wrapper", "tool")
    on_path(project, "newer", "bin")
    project.pipeline("""
        tables: {t: {values: {word: [tool, wrapper, "true"]}}}
        steps: {a: {each: [word], tools: [tool], out: {t: t}, run: "${{ word }} > t"}}
    """)
    project.run()
    script(project, "newer/tool", "echo v1")
    assert project.run().submitted == {}
    script(project, "newer/tool", "echo v2")
    done = project.run()
    assert done.submitted == {"a": 2} and "the program tool changed" in done.err
    assert project.result("a/wrapper/t") == "v2\n"
    (project.root / "newer/tool").unlink()
    assert project.run().submitted == {} and project.result("a/tool/t") == "v1\n"


def test_another_installation_counts_though_its_launcher_is_the_same(project):
    for version in ("1", "2", "copy"):
        script(project, f"../opt/{version}/bin/tool", 'cat "${0%/*}/../lib/tool.jar"')
        project.write(f"../opt/{version}/lib/tool.jar", version.replace("copy", "1"))
    one_step(project, "tool > t")
    runs = []
    for version in ("1", "copy", "2"):
        project.env["PATH"] = f"{project.root.parent}/opt/{version}/bin:{os.environ['PATH']}"
        runs.append(project.run().submitted)
    assert runs == [{"a": 1}, {}, {"a": 1}] and project.result("a/t") == "2"


def test_a_programs_own_library_counts_and_the_coreutils_do_not(project):
    need_tools("gcc")
    project.write("../opt/main.c", '#include <stdio.h>\nint n(void);\nint main() { printf("%d", n()); }')

    def build(number):
        project.write("../opt/n.c", f"int n(void) {{ return {number}; }}")
        subprocess.run(
            "gcc -shared -fPIC n.c -o libn.so", shell=True, cwd=project.root / "../opt", check=True
        )

    build(1)
    command = "gcc main.c -L. -ln -Wl,-rpath,$PWD -o tool && cp /bin/cat cat"
    subprocess.run(command, shell=True, cwd=project.root / "../opt", check=True)
    on_path(project, "../opt")
    one_step(project, "tool | cat > t")
    project.run()
    with open(project.root / "../opt/cat", "ab") as file:
        file.write(b"patched")
    assert project.run().submitted == {}
    build(2)
    reruns(project, "libn.so, which it loaded, changed")
    assert project.result("a/t") == "2"


@pytest.mark.parametrize(
    "line",
    [
        "from lab import X",
        "X = runpy.run_path(str(HERE / 'src/lab/__init__.py'))['X']",
        "X = subprocess.check_output(['cat', HERE / 'src/lab/__init__.py'], text=True)[4:]",
    ],
)
def test_what_a_python_step_loads_or_starts_counts(project, line):
    project.env["PYTHONPATH"] = str(project.root / "src")
    project.write("src/lab/__init__.py", "X = 1")
    head = "import pathlib, runpy, subprocess\nHERE = pathlib.Path(__file__).parent\n"
    project.write("code.py", f"{head}def f(t):\n    {line}\n    t.write_text(str(X))\n")
    project.pipeline("steps: {a: {python: 'code.py:f', out: {t: t}}}")
    project.run()
    project.run("--force", "a")
    for name in ("unrelated.py", "src/other.py", "src/lab/unused.py"):
        project.write(name, "")
    project.edit("code.py", "def f", "# A comment.\ndef f")
    assert project.run().submitted == {}
    project.write("src/lab/__init__.py", "X = 22")
    reruns(project, "src/lab/__init__.py, which it read, changed")
    assert project.result("a/t") == "22"


@pytest.mark.parametrize("keys", ["python: 'code.py:f'", f"run: {sys.executable} -c 'import lab'"])
def test_an_installed_python_package_counts_and_its_version_is_kept(project, keys):
    site = project.scratch / "lib/site-packages"
    project.env["PYTHONPATH"] = str(site)

    def install(name, version):
        for old in site.glob(f"{name}-*"):
            shutil.rmtree(old)
        project.write(site / f"{name}/__init__.py", f"VERSION = '{version}'")
        project.write(site / f"{name}-{version}.dist-info/RECORD", f"{name}/__init__.py,sha256={version},1\n")

    install("lab", "1.0")
    project.write("code.py", "import lab\ndef f(): pass")
    project.pipeline(f"steps:\n  a:\n    {keys}")
    project.run()
    assert "Python package lab (1.0)" in project.wf("logs", "a").out
    install("other", "5")
    assert project.run().submitted == {}
    install("lab", "1.10")
    reruns(project, "the Python package lab changed")


def test_an_r_package_counts_and_its_version_is_kept(project):
    need_tools("Rscript")
    (library := project.scratch / "library").mkdir()
    project.env["R_LIBS"] = str(library)

    def install(name, version):
        project.write(f"{name}/DESCRIPTION", f"Package: {name}\nVersion: {version}\n")
        project.write(f"{name}/NAMESPACE", "export(x)\n")
        project.write(f"{name}/R/x.R", f'x <- "{version}"\n')
        subprocess.run(
            ["R", "CMD", "INSTALL", "-l", library, project.root / name], check=True, capture_output=True
        )

    install("lab", "1.0")
    one_step(project, "Rscript -e 'library(lab); cat(x)' > t")
    project.run()
    assert "lab 1.0" in project.wf("logs", "a").out
    install("other", "1.0")
    assert project.run().submitted == {}
    install("lab", "2.0")
    reruns(project, "lab.rdb, which it loaded, changed")
    assert project.result("a/t") == "2.0"


def test_bwa_and_samtools_rerun_for_their_indexes(project):
    need_tools("bwa", "samtools")
    project.write("data/g.fa", ">a\n" + "ACGGTCATTGCAAGTCCGATAGGCTTAACG" * 4 + "\n")
    project.write("r.fq", "@r\nACGGTCATTGCAAGTCCGATAGGCTTAACG\n+\n" + "I" * 30 + "\n")
    project.pipeline("""
        steps:
          align: {in: {g: data/g.fa, r: r.fq}, out: {t: t}, run: "bwa mem ${{ in.g }} ${{ in.r }} > t"}
          cut: {in: {g: data/g.fa}, out: {t: t}, run: "samtools faidx ${{ in.g }} a:1-4 > t"}
    """)
    subprocess.run("bwa index g.fa; samtools faidx g.fa", shell=True, cwd=project.root / "data", check=True)
    project.run()
    subprocess.run("bwa index g.fa; samtools faidx g.fa", shell=True, cwd=project.root / "data", check=True)
    assert project.run().submitted == {}
    project.write("data/g.fa.alt", "a\n")
    assert project.run().submitted == {"align": 1}
    project.edit("data/g.fa.fai", "\t3\t", "\t4\t")
    assert project.run().submitted == {"cut": 1} and "CGGT" in project.result("cut/t")


@pytest.mark.parametrize("ending", ["exit 1", "kill -KILL $PPID; sleep 600"])
@pytest.mark.parametrize("changed", ["nothing", "file", "variable"])
def test_a_checkpoint_is_dropped_if_what_it_was_made_from_has_changed(project, ending, changed):
    save = "{ cat ${{ in.g }}.fai; echo $MODE $$; } > $WF_CHECKPOINT/x"
    one_step(
        project,
        f"[ -e $WF_CHECKPOINT/x ] || {save}\n[ -e $SCRATCH/go ] || {{ {ending}; }}\ncp $WF_CHECKPOINT/x t",
    )
    project.write("data/g.fa.fai", "old\n")
    project.env["MODE"] = "old"
    project.run(status=None)
    saved = next(project.root.glob("results/.wf/checkpoints/*/x")).read_text()
    if changed == "file":
        project.write("data/g.fa.fai", "newer\n")
    project.env["MODE"] = "newer" if changed == "variable" else "old"
    (project.scratch / "go").touch()
    project.run()
    assert project.result("a/t") == saved if changed == "nothing" else "newer" in project.result("a/t")
    assert not list(project.root.glob("results/.wf/checkpoints/*"))
    project.write("data/g.fa.fai", "later\n")
    assert project.run().submitted == {"a": 1}


def test_with_no_observer_the_rules_that_need_none_still_apply(project):
    project.write("../off/sitecustomize.py", "from steps.observing import library\nlibrary.LIBRARY = None\n")
    project.env |= {"PYTHONPATH": str(project.root / "../off"), "MODE": "a"}
    script(project, "bin/tool", "echo 1")
    on_path(project, "bin")
    project.write("data/g.fa.fai", "")
    project.write("typed", "")
    one_step(project, "cat ${{ in.g }}.* ROOT/typed > t; tool $MODE; date > ROOT/written")
    assert "only partly tracked" in project.run().err
    assert "could not see which files it read" in project.wf("logs", "a").out
    project.write("data/other.fa", "")
    project.write("written", "")
    assert project.run().submitted == {}
    for name in ("data/g.fa.fai", "data/g.dict", "typed", "bin/tool"):
        project.write(name, "#!/bin/sh\n")
        assert project.run().submitted == {"a": 1}, name
    project.env["MODE"] = "b"
    reruns(project, "the variable MODE changed")


@pytest.mark.parametrize(
    "run",
    [
        "(cd ROOT/current; cat db) > t",
        "tar -C ROOT/current -cf - db | tar -xOf - > t",
        "cat $(readlink -f ROOT/current)/db > t",
        "perl -MCwd=abs_path -e 'open F, abs_path(shift); print <F>' ROOT/current/db > t",
        "ROOT/current/tool > t",
    ],
)
def test_a_link_that_is_repointed_counts_even_if_the_task_resolved_it(project, run):
    one_step(project, run)
    for version, text in (("v1", "old"), ("copy", "old"), ("v2", "new")):
        project.write(f"{version}/db", text)
        script(project, f"{version}/tool", 'cat "$(dirname "$(readlink -f "$0")")/db"')
    runs = []
    for version in ("v1", "copy", "v2"):
        (project.root / "current").unlink(missing_ok=True)
        (project.root / "current").symlink_to(version)
        runs.append(project.run().submitted)
    assert runs == [{"a": 1}, {}, {"a": 1}] and project.result("a/t") == "new"


def test_the_index_beside_the_target_of_a_linked_input_counts(project):
    project.pipeline("steps: {a: {in: {g: g.fa}, out: {t: t}, run: 'cat $(realpath ${{ in.g }}).fai > t'}}")
    for version in ("v1", "v2"):
        project.write(f"{version}/g.fa.fai", version)
        (project.root / "g.fa").unlink(missing_ok=True)
        (project.root / "g.fa").symlink_to(project.write(f"{version}/g.fa", "same"))
        assert project.run().submitted == {"a": 1} and project.result("a/t") == version


def test_a_glob_of_one_sample_is_not_upset_by_another_and_misses_no_file_of_its_own(project):
    project.pipeline(f"""
        tables: {{t: {{values: {{s: [S1]}}}}}}
        steps:
          a:
            each: [s]
            run: shopt -s nullglob; cat {project.root}/reads/${{{{ s }}}}_*.fq {project.root}/reads/${{{{ s }}}}_*.fq.gz
    """)
    project.write("reads/S1_1.fq", "")
    project.run()
    project.write("reads/S10_1.fq", "")
    assert project.run().submitted == {}
    project.write("reads/S1_2.fq.gz", "")
    assert project.run().submitted == {"a": 1}


@pytest.mark.parametrize(
    ("variable", "file", "text", "run"),
    [
        ("PERL5LIB", "Lab.pm", "print 'WHICH'; 1;", "perl -MLab -e 1"),
        ("PYTHONPATH", "lab.py", "print(end='WHICH')", f"{sys.executable} ROOT/script.py"),
    ],
)
def test_a_module_that_is_put_earlier_on_a_search_path_counts(project, variable, file, text, run):
    project.env[variable] = f"{project.root}/user:{project.root}/site"
    project.write("script.py", "import lab")
    project.write("user/other", "")
    project.write(f"site/{file}", text.replace("WHICH", "site"))
    one_step(project, f"{run} > t")
    project.run()
    project.write(f"user/{file}", text.replace("WHICH", "user"))
    reruns(project, f"user/{file}, which it looked for, is there now")
    assert project.result("a/t") == "user"


def test_a_database_that_tasks_only_add_to_does_not_count(project):
    add = "import sqlite3, sys; open(sys.argv[1], 'rb').read(); d = sqlite3.connect(sys.argv[1]); "
    one_step(project, f"{sys.executable} -c \"{add}d.execute('create table b(x)')\" ROOT/h.db > t")
    sqlite3.connect(project.root / "h.db").execute("create table a(x)").connection.close()
    assert project.run().json["results"]["outdated"] == 0 and project.run().submitted == {}


def test_a_function_of_the_steps_file_that_only_a_loaded_module_calls_counts(project):
    project.write("plugin.py", "import mine\nX = mine.helper()")
    code = "import importlib\ndef helper(): return 'old'\n"
    project.write("mine.py", code + "def f(t): t.write_text(importlib.import_module('plug' + 'in').X)\n")
    project.pipeline("steps: {a: {python: 'mine.py:f', out: {t: t}}}")
    project.run()
    assert project.run().submitted == {}
    project.edit("mine.py", "old", "new")
    assert project.run().submitted == {"a": 1} and project.result("a/t") == "new"
