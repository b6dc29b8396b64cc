"""`wf du`, `wf verify` and the selectors of `wf clean`."""

import os

import pytest

from workflow.model.names import download_path
from workflow.model.software import InstallDirs
from workflow.software.building import build_folder

STUDY = """
params: {size: 100000}
tables:
  samples: {file: samples.csv}
steps:
  make:
    each: [sample]
    out: {data: data, sam: {path: sam, temp: true}}
    run: head -c ${{ params.size }} /dev/zero | tee sam > data; test ${{ sample }} != bad
  use: {each: [sample], out: {n: n}, run: "wc -c < ${{ make.sam }} > n"}
publish:
  "${{ sample }}.n": ${{ use.n }}
"""


@pytest.fixture
def study(project):
    project.pipeline(STUDY)
    project.write("samples.csv", "sample,project\na,Smith\nb,Jones\n")
    project.run()
    return project


def test_du_and_clean_tell_the_kinds_apart(study):
    study.write("samples.csv", "sample,project\na,Smith\nb,Jones\nbad,Jones\n")
    study.run("--set", "size=200000", status=1)
    study.wf("freeze", "use/a")
    parts = {
        (one["kind"], one["group"]): one["bytes"]
        for one in study.wf("du", "--by", "project", "--json").json["parts"]
    }
    for part, size in {
        ("frozen", "Smith"): 2,
        ("results", "Jones"): 2,
        ("outdated", "Jones"): 1,
        ("failed", ""): 4,
    }.items():
        assert parts[part] // 100000 == size
    assert "total" in study.wf("du").out

    def freed(*words):
        return sorted(line.partition(": ")[2] for line in study.wf("clean", *words).out.splitlines())

    assert freed("--older-than", "1h") == freed("use", "--only", "failed") == []
    assert (
        freed("-n", "--where", "project == 'Smith'")
        == freed("-n", "make/a", "use/a")
        == ["it is outdated"] * 2
    )
    assert freed("--only", "failed") == ["an attempt at make/bad that did not succeed"]
    assert freed() == ["it is outdated"] * 4
    assert 'did you mean "make"' in study.wf("clean", "mak", status=2).err


def test_clean_frees_software_and_downloads_only_when_asked_and_only_if_unused(project):
    own, url = str(project.root / "results/.wf"), "https://example.invalid/a"
    project.pipeline("steps: {a: {run: 'true'}}")
    project.run()
    project.pipeline(f"steps: {{a: {{in: {{x: '{url}'}}, container: 'docker://kept:1', run: 'true'}}}}")
    images = [
        f"{build_folder(InstallDirs(own, None), 'image', f'docker://{name}:1')}/x" for name in ("kept", "old")
    ]
    paths = [
        project.write(path, "x") for path in (*images, download_path(own, url), download_path(own, f"{url}2"))
    ]
    for words, left in (([], "1111"), (["--only", "software"], "1011"), (["--all"], "1010")):
        project.wf("clean", *words)
        assert "".join(str(int(path.exists())) for path in paths) == left


def test_verify_finds_what_sizes_and_times_do_not_show(study):
    assert study.wf("verify", "--json").json == {"files": 4, "bytes": 200014, "published": 2, "faults": []}
    found = (data := study.root / "results/make/a/data").stat()
    data.write_bytes(b"\1" * found.st_size)
    os.utime(data, ns=(found.st_atime_ns, found.st_mtime_ns))
    (study.root / "results/make/b/data").unlink()
    (study.root / "published/a.n").unlink()
    study.write("published/a.n", "999999\n")
    assert sorted(study.wf("verify", status=1).out.splitlines()) == [
        "published/a.n: changed",
        "results/make/a/data: changed",
        "results/make/b/data: missing",
    ]
    study.wf("verify", "use/b")
