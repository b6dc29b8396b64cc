"""Inputs, sheets and patterns in a real S3."""

import subprocess
import time

import pytest

from workflow.state.objects import Objects


@pytest.mark.parametrize("where_to", ["folder", "s3"])
def test_a_replaced_input_reruns_its_readers_and_one_that_is_only_written_again_does_not(
    project, bucket, where_to
):
    files = {
        "run/sheet.csv": "s,reads\na,fq/a.fq\nb,../b.fq\n",
        "run/fq/a.fq": "A",
        "b.fq": "B",
        "ref/g.fa": "G",
    }
    for name, text in (files | {"ref/g.fa.fai": "I", "ref/g.other": "no", "db/x/1": "1"}).items():
        bucket.write(name, text)
    project.pipeline("""
        params: {top: {}, g: {type: file}, db: {type: dir}}
        tables: {t: {file: "${{ params.top }}/run/sheet.csv", paths: [reads]}}
        steps:
          a:
            each: [s]
            in: {g: "${{ params.g }}", db: "${{ params.db }}"}
            out: {o: o}
            run: cat ${{ reads }} $(dirname ${{ in.g }})/* ${{ in.db }}/x/* > o
        publish: {"${{ s }}": "${{ a.o }}"}
    """)
    options = ["--set", f"top={bucket.url}", "-o", f"{bucket.url}/results" if where_to == "s3" else "results"]
    options += ["--set", f"g={bucket.url}/ref/g.fa", "--set", f"db={bucket.url}/db/"]

    def run():
        return project.run(*options).submitted, [
            (project.root / "published" / name).read_text() for name in "ab"
        ]

    assert run() == ({"a": 2}, ["AGI1", "BGI1"])
    time.sleep(1)
    bucket.write("b.fq", "B"), bucket.write("run/fq/a.fq", "Z")
    assert "a.fq was replaced" in project.plan(*options)
    assert run() == ({"a": 1}, ["ZGI1", "BGI1"])
    bucket.write("ref/g.fa.fai", "JJ")
    assert run() == ({"a": 2}, ["ZGJJ1", "BGJJ1"])
    bucket.write("db/x/2", "2")
    assert run() == ({"a": 2}, ["ZGJJ12", "BGJJ12"])
    bucket.write("b.fq", "C")
    project.wf("accept", "a", *options[2:4])
    bucket.delete("run/fq/a.fq")
    assert run() == ({}, ["ZGJJ12", "BGJJ12"])
    project.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "S3 refuses access" in project.run(*options, status=2).err


def test_a_consoles_folders_and_a_question_mark(project, bucket):
    (
        bucket.write("d/f", "f"),
        bucket.write("d/nil", ""),
        bucket.write("a?b.bam", "data"),
        bucket.write("a?b.bam.bai", "index"),
    )
    signed = [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        "{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}".format(**project.env),
    ]
    for folder in ("d/", "d/empty/"):
        url = f"{project.env['AWS_ENDPOINT_URL']}/{bucket.url.removeprefix('s3://')}/{folder}"
        subprocess.run(
            [
                "curl",
                "-fsS",
                "-X",
                "PUT",
                "-H",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                "-d",
                "",
                *signed,
                url,
            ],
            check=True,
        )
    project.pipeline(f"""
        steps:
          a:
            in: {{d: "{bucket.url}/d/", b: "{bucket.url}/a?b.bam"}}
            run: (ls ${{{{ in.d }}}}; cat ${{{{ in.b }}}}) > o
    """)
    project.run()
    assert project.result("a/o") == "f\nnil\ndata"


def test_a_pattern_that_loses_an_object_stops_the_run(project, bucket):
    for name in ("a_1.fq", "a_2.fq", "deep/b_1.fq", "c_1.fq.gz"):
        bucket.write(f"fq/{name}", name)
    project.pipeline(f"""
        tables: {{t: {{glob: "{bucket.url}/fq/{{s}}_{{lane}}.fq"}}}}
        steps: {{a: {{each: [s], run: "cat ${{{{ path[*] }}}} > o"}}}}
    """)
    assert project.run().submitted == {"a": 1} and project.result("a/a/o") == "a_1.fqa_2.fq"
    bucket.delete("fq/a_2.fq")
    assert "a table has lost 1 file" in project.run(status=2).err


def test_listings_answer_as_asking_for_each_object_would(bucket, monkeypatch):
    monkeypatch.setattr("steps.s3.client._PAGE", 3)
    names = ["a", "a.bam", "a.bam.bai", "a-b", "ab/c", "b/a", "b/é x%20#.fq", "b/c/d.e", "z"]
    for name in names:
        bucket.write(name, name)
    for order in (names, names[::-1]):
        objects = Objects()
        for name in (*order, "absent", "b/absent"):
            assert objects.stat(f"{bucket.url}/{name}") == bucket.s3.stat(f"{bucket.url}/{name}"), name
        assert (
            len(objects.members(f"{bucket.url}/b")) == 3 and len(objects.members(f"{bucket.url}/a.bam")) == 2
        )
