"""Code from git, from repositories of the test's own, and `wf prepare`."""

# ruff: noqa: F811
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import workflow
from software import conda  # noqa: F401
from workflow.model.names import git_address

WDL = 'version 1.1\ntask say { command <<< echo wdl > o >>> output { File o = "o" } }\n'


@pytest.fixture
def repository(project, monkeypatch):
    """Its `commit` writes files and returns the commit, and its `url` is for wf."""
    folder = project.scratch / "lab.git"
    project.env["XDG_CACHE_HOME"] = str(project.scratch / "cache")
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])

    def git(*words):
        command = ["git", "-C", folder, "-c", "user.name=wf", "-c", "user.email=wf@example.org", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(files):
        for name, text in files.items():
            project.write(folder / name, text)
        git("add", "."), git("commit", "-m", "A change")
        return git("rev-parse", "HEAD")

    folder.mkdir()
    git("init", "-b", "main")
    commit.url, commit.folder, commit.git = f"file://{folder}", folder, git
    return commit


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("https://example.org/a/b.git@v1#c/d.yaml", ("https://example.org/a/b.git", "v1", "c/d.yaml")),
        ("git+ssh://git@example.org/a@fix/x", ("ssh://git@example.org/a", "fix/x", "")),
        ("git@example.org:a/b@abc#t.wdl#Mem", ("git@example.org:a/b", "abc", "t.wdl#Mem")),
        ("https://me@example.org/a.yaml", None),
        ("https://example.org/a@--upload-pack=x", None),
        ("lib@2/a.yaml", None),
    ],
)
def test_addresses(text, parts):
    assert git_address(text) == parts


def test_a_branch_stays_at_its_commit_until_it_is_updated_and_needs_no_network(project, repository):
    text = "steps:\n  a: {out: {o: o}, run: echo one > o}\n  b: {in: {x: x.txt}, run: 'cat ${{ in.x }}'}\n"
    first = repository({"pipeline.yaml": text, "x.txt": "x"})
    run = partial(project.wf, "run", f"{repository.url}@main", "--json")
    run()
    assert first in project.wf("history", "1").out
    second = repository({"pipeline.yaml": text.replace("one", "two")})
    hidden = shutil.move(repository.folder, project.scratch / "hidden")
    assert not run().submitted
    shutil.move(hidden, repository.folder)
    assert second in project.wf("prepare", f"{repository.url}@main", "--update").out
    assert not project.wf("resume", "--json").submitted
    assert run().submitted == {"a": 1} and project.result("a/o") == "two\n"


def test_steps_pipelines_tasks_and_wrappers_come_from_git(project, repository):
    commit = repository(
        {
            "lib/step.yaml": "out: {o: o}\npython: code.py:write\n",
            "lib/code.py": "def write(o):\n    o.write_text('step\\n')\n",
            "lib/sub.yaml": "steps: {inner: {use: step.yaml}}\noutputs: {o: '${{ inner.o }}'}\n",
            "t.wdl": WDL,
            "bio/w/wrapper.py": "open(snakemake.output[0], 'w').write('wrapper\\n')\n",
        }
    )
    repository.git("tag", "-a", "v1", "-m", "v1")
    project.pipeline(f"""
        wrappers: {{source: "{repository.url}", version: v1}}
        steps:
          a: {{use: "{repository.url}@v1#lib/step.yaml"}}
          b: {{pipeline: "{repository.url}@{commit}#lib/sub.yaml"}}
          c: {{use: "{repository.url}@{commit[:8]}#t.wdl#say"}}
          d: {{use: "wrapper:bio/w", out: {{o: o}}}}
          all: {{run: "cat ${{{{ a.o }}}} ${{{{ b.o }}}} ${{{{ c.o }}}} ${{{{ d.o }}}} > o"}}
    """)
    project.wf("prepare", "pipeline.yaml")
    repository({"README": "No step changes."})
    repository.git("tag", "v2")
    hidden = shutil.move(repository.folder, project.scratch / "hidden")
    project.run()
    assert project.result("all/o") == "step\nstep\nwdl\nwrapper\n"
    shutil.move(hidden, repository.folder)
    project.edit("pipeline.yaml", "v1", "v2")
    assert not project.run().submitted


@pytest.mark.parametrize(
    ("end", "said"),
    [
        ("#a.yaml", "names no revision"),
        ("@v9#a.yaml", 'no revision "v9"'),
        ("@main#b.yaml", "has no file b.yaml"),
        ("@main#../../x.yaml", "has no file"),
        ("-gone@main#a.yaml", "cannot fetch"),
    ],
)
def test_a_wrong_address_is_named_with_its_place(project, repository, end, said):
    repository({"a.yaml": "run: ':'"})
    with pytest.raises(workflow.PipelineError, match=said) as caught:
        workflow.load(project.pipeline(f"steps:\n  a: {{use: '{repository.url}{end}'}}"))
    assert caught.value.problems[0].position.line == 2


def test_after_prepare_a_run_builds_and_downloads_nothing(project, repository, conda):
    project.write(project.scratch / "web/reads.txt", "ACGT\n")
    project.write(project.scratch / "web/lib/t.wdl", WDL)
    project.write(
        project.scratch / "web/lib/top.wdl",
        'version 1.1\nimport "t.wdl"\nworkflow top { call t.say output {} }',
    )
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project.scratch / "web")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, project.env["no_proxy"] = f"http://127.0.0.1:{server.server_port}", "127.0.0.1"
    project.pipeline(
        f"steps: {{a: {{conda: [tree], in: {{x: '{url}/reads.txt'}}, run: 'tree; cp ${{{{ in.x }}}} o'}}}}"
    )
    project.write("w.wdl", f'version 1.1\nimport "{url}/lib/top.wdl"\nworkflow w {{ call top.top }}')
    with server:
        project.wf("prepare", "pipeline.yaml"), project.wf("prepare", "w.wdl", "-o", "other")
        server.shutdown()
    assert len(conda()) == 1 and not project.has("a")
    project.run(), project.wf("run", "w.wdl", "-o", "other")
    assert len(conda()) == 1 and project.result("a/o") == "ACGT\n"
    assert (project.root / "other/top.say/o").read_text() == "wdl\n"
