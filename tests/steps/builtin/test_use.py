"""The built-in steps through `use`, starting from the examples in their manual."""

import gzip
import re

from harness import REPOSITORY

SPLIT, CONTIGS, TABLES = re.findall(
    r"```yaml\n(.*?)```", (REPOSITORY / "docs/reference/builtin-steps.md").read_text(), re.DOTALL
)


def write_reads(project):
    project.write("samples.tsv", "sample,fastq_1,fastq_2\npair,p1.fq,p2.fq\nsingle,s.fq,\n")
    for name in "p1.fq", "p2.fq", "s.fq":
        project.write(name, "".join(f"@r{number}\nACGT\n+\nIIII\n" for number in range(3)))


def test_chunks_fan_out_and_go_once_they_are_used(project):
    write_reads(project)
    project.pipeline(SPLIT)
    assert project.run().submitted == {"split": 2, "lines": 4}
    tasks = "pair/1", "pair/2", "single/1", "single/2"
    assert [int(project.result(f"lines/{task}/count.txt")) for task in tasks] == [16, 8, 8, 4]
    assert not project.has("split/pair/parts")
    assert project.run().submitted == {}


def test_contigs_fan_out(project):
    project.write("genome.fa.gz", gzip.compress(b">a\nACGT\n>b\nAC\n"))
    project.pipeline(CONTIGS)
    project.run()
    assert [project.result(f"size/{contig}/size.txt") for contig in "ab"] == ["4\n", "2\n"]


def test_tables_are_gathered_under_their_labels(project):
    project.pipeline(TABLES)
    project.run()
    assert project.result("matrix/matrix.tsv") == "gene\ta\tb\nonly_a\t7\t0\nonly_b\t0\t7\n"
    assert project.result("stacked/table.tsv") == "sample\tgene\tcount\na\tonly_a\t7\nb\tonly_b\t7\n"


def test_the_mate_may_be_left_out_and_bad_data_fails_with_its_place(project):
    write_reads(project)
    project.write("s.fq", "@r0\nACGT\n+\nIIII\n@r1\nAC")
    project.pipeline("""
        tables:
          reads: {file: samples.tsv, paths: [fastq_1]}
        steps:
          check:
            each: [sample]
            use: fastq.check
            in:
              reads: ${{ fastq_1 }}
    """)
    err = project.run(status=1).err
    assert "s.fq: record 2: not valid FASTQ" in err
    assert "Traceback" not in err
    assert project.result("check/pair/check.tsv") == "layout\treads\nsingle\t3\n"


def test_wf_steps_lists_every_step_of_the_manual(project):
    names = re.findall(
        r"^\| `(\w+\.\w+)`", (REPOSITORY / "docs/reference/builtin-steps.md").read_text(), re.MULTILINE
    )
    listing = project.wf("steps").out
    assert len(names) == 7
    assert [name for name in names if name not in listing] == []
    assert "min_reads" in listing
