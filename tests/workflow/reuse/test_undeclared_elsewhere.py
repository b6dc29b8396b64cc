"""What a task uses without declaring it also counts in jobs, packs, ranks, environments and containers."""

# ruff: noqa: F811
import re
import shutil
import signal

import pytest
from clusters.fixtures import cluster, gridengine, slurm  # noqa: F401
from clusters.ranks import hosts  # noqa: F401

from harness import Project, eventually
from software import conda, image, modules  # noqa: F401


def reads_index(project, keys, launcher=""):
    project.write("data/g.fa", "ACGT")
    project.write("data/g.fa.fai", "old\n")
    project.pipeline(f"""
        steps:
          a:
            {keys}
            in: {{g: data/g.fa}}
            out: {{t: t}}
            run: {launcher} cat ${{{{ in.g }}}}.fai > t
    """)


def counts_the_index(project, *options):
    assert "partly tracked" not in project.run(*options).err
    project.write("data/g.fa.notes", "not read")
    assert project.run(*options).submitted == {}
    project.write("data/g.fa.fai", "new\n")
    assert "data/g.fa.fai, which it read, changed" in project.run(*options).err
    assert set(project.result("a/t").split()) == {"new"}


def test_in_a_container_the_hosts_files_count_and_the_images_digest_is_kept(project, image, tmp_path):
    reads_index(project, f"container: {image}")
    counts_the_index(project)
    assert re.search(r"image \S+box.sif \(blake3:[0-9a-f]{32}\)", project.wf("logs", "a").out)
    assert Project(shutil.copytree(project.root, tmp_path / "copy"), project.scratch).run().submitted == {}


def test_under_conda_files_count_and_so_do_the_packages_of_an_environment_built_again(project, conda):
    reads_index(project, "conda: [tree]", "tree --version >&2;")
    counts_the_index(project)
    assert re.search(r"conda package tree \(\d", project.wf("logs", "a").out)
    record = next(project.root.glob("results/.wf/software/*/ready/env/conda-meta/tree-*.json"))
    record.rename(record.with_name("tree-99-0.json"))
    assert "has other packages" in project.plan()


@pytest.mark.parametrize(
    "keys, load", [("modules: [lab]", ""), ("", "source /usr/share/modules/init/bash; module load lab/1;")]
)
def test_another_module_being_installed_reruns_nothing_unless_it_is_the_one_loaded(
    project, modules, keys, load
):
    reads_index(project, keys, f"set +eu; {load} lab-tool >&2;")
    counts_the_index(project)
    project.write(modules / "files/other/1", "#%Module\n")
    assert project.run().submitted == {}
    project.write(modules / "three/lab-tool", "#!/bin/sh\n").chmod(0o755)
    project.write(modules / "files/lab/3", f"#%Module\nprepend-path PATH {modules}/three\n")
    assert project.run().submitted == ({"a": 1} if keys else {})


def test_what_ranks_read_counts(hosts):
    reads_index(hosts, "mpi: {ranks: 3, map_by: node}", "${{ task.mpi }}")
    counts_the_index(hosts, *hosts.profile("a slots=2\nb slots=2\n"))


def test_in_a_pack_each_task_has_only_its_own_reads(project, cluster):
    project.env |= cluster.env
    for name in "abcd":
        project.write(f"data/{name}.fa", name)
        project.write(f"data/{name}.fa.fai", "old")
    project.write("code.py", "def f(g, t): t.write_text(open(f'{g}.fai').read())")
    project.pipeline("""
        tables: {t: {glob: "data/{s}.fa"}}
        steps:
          shell: {each: [s], out: {t: t}, run: "cat ${{ path }}.fai > t"}
          python: {each: [s], python: "code.py:f", in: {g: "${{ path }}"}, out: {t: t}}
    """)
    project.write("site.yaml", "steps: {shell: {pack: 4}, python: {pack: 4}}")
    options = ["--scheduler", cluster.scheduler, "--profile", "site.yaml"]
    project.run(*options)
    assert project.run(*options).submitted == {} == project.run().submitted
    project.write("data/c.fa.fai", "new")
    assert project.run(*options).submitted == {"shell": 1, "python": 1}
    assert project.result("shell/c/t") == project.result("python/c/t") == "new"


@pytest.mark.parametrize("case", ["finishes", "goes on", "fails"])
def test_a_job_that_was_left_alone_does_not_stand_if_what_it_read_has_changed(project, slurm, case):
    project.env |= slurm.env
    project.write("g.fa", "ACGT")
    project.write("g.fa.fai", "bad" if case == "fails" else "old")
    project.pipeline("""
        steps:
          a:
            in: {g: g.fa}
            out: {t: t}
            run: |
              cat ${{ in.g }}.fai > t; echo >> $SCRATCH/started
              until [ -e $SCRATCH/go ]; do sleep 0.1; done; [ "$(cat t)" != bad ]
    """)
    words = ["run", "pipeline.yaml", "--scheduler", "slurm"]
    first = project.start(*words)
    eventually((project.scratch / "started").exists)
    first.send_signal(signal.SIGTERM)
    project.finish(first, 130)
    project.write("g.fa.fai", "newer")
    if case == "goes on":
        second = project.start(*words)
        eventually(lambda: project.wf("status", "--json").json["pid"] == second.pid)
        (project.scratch / "go").touch()
        project.finish(second)
    else:
        (project.scratch / "go").touch()
        eventually(lambda: list(project.root.glob("results/.wf/attempts/*/*/record.json")))
        project.wf(*words)
    assert project.result("a/t") == "newer" and (project.scratch / "started").read_text() == "\n\n"
