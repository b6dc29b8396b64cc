"""Joins, globs and tables that steps write."""

import json

import pytest

from harness import Project, eventually


def planned(project, step):
    return list(json.loads(project.plan("--json"))["steps"][step]["run"])


def test_tables_that_share_a_column_are_joined_and_others_multiply(project):
    project.pipeline("""
        tables:
          lanes: {file: lanes.csv}
          design: {file: design.csv}
          sweep: {values: {k: [21, 31], mode: [fast]}}
        steps:
          show:
            each: [k, sample, mode]
            out: {text: t}
            run: echo ${{ group }} ${{ lane[*] }} ${{ group[*] }} > t
    """)
    project.write("lanes.csv", "sample,lane\nb,1\na,1\nb,2\n")
    project.write("design.csv", "Sample,Group\na,case\nb,control\n")
    assert "lanes and design are joined on sample" in project.plan()
    assert planned(project, "show") == [f"show/{k}/{sample}/fast" for k in (21, 31) for sample in "ba"]
    project.run()
    assert project.result("show/31/b/fast/t") == "control 1 2 control\n"


def test_a_row_without_a_partner_is_an_error_unless_the_other_table_is_partial(project):
    project.pipeline("""
        tables:
          notes: {file: notes.csv}
          samples: {file: samples.csv}
        steps:
          show: {each: [sample], out: {text: t}, run: "echo ${{ note or 'none' }} > t"}
    """)
    project.write("samples.csv", "sample\nliver\nbrain\n")
    project.write("notes.csv", "sample,note\nliver,fatty\n")
    assert 'samples.csv:3: sample "brain" of table "samples" has no row in table "notes"' in project.errors()
    project.edit("pipeline.yaml", "notes.csv", "notes.csv, partial: true")
    project.run()
    assert (project.result("show/liver/t"), project.result("show/brain/t")) == ("fatty\n", "none\n")
    project.edit("notes.csv", "liver", "livre")
    errors = project.errors()
    assert "notes.csv:2" in errors and 'did you mean "liver"' in errors


def test_rename_number_and_columns(project):
    project.pipeline("""
        tables:
          runs:
            file: sra.csv
            rename: {sample: Sample Name}
            number: {run: [sample]}
            columns: [layout]
        steps:
          show: {each: [sample, run], run: "echo ${{ layout }}"}
    """)
    project.write("sra.csv", "Run,Sample Name,Layout,Size\nSRR1,a,PE,1\nSRR2,b,PE,2\nSRR3,a,SE,3\n")
    assert planned(project, "show") == ["show/a/1", "show/b/1", "show/a/2"]
    project.edit("pipeline.yaml", "layout }}", "Size }}")
    assert 'no table has a column "Size"' in project.errors()


def test_an_absent_key_cell_is_an_error_unless_when_drops_its_row(project):
    project.pipeline("""
        tables: {t: {file: t.csv}}
        steps:
          peak: {each: [sample, antibody], run: "true"}
    """)
    project.write("t.csv", "sample,antibody\na,H3K4\ninput,\n")
    assert "t.csv:3" in project.errors()
    project.edit("pipeline.yaml", "run:", "when: antibody, run:")
    assert planned(project, "peak") == ["peak/a/H3K4"]


def test_globs_pair_files_in_natural_order(project):
    project.pipeline("""
        params: {folder: {type: dir, default: "raw [1]"}}
        tables:
          reads:
            glob:
              r1: ${{ params.folder }}/{sample}_R1.fq
              r2: ${{ params.folder }}/{sample}_R2.fq
        steps:
          both: {each: [sample], out: {text: t}, run: "cat ${{ r1 }} ${{ r2 }} > t"}
    """)
    for sample in ("s10", "s2", "._s2", "s1"):
        for mate in "12":
            project.write(f"raw [1]/{sample}_R{mate}.fq", f"{sample}.{mate} ")
    assert planned(project, "both") == ["both/s1", "both/s2", "both/s10"]
    project.run()
    assert project.result("both/s10/t") == "s10.1 s10.2 "
    (project.root / "raw [1]/s2_R2.fq").unlink()
    assert "to pair with" in project.errors() and "s2_R1.fq" in project.errors()


SPLIT = """
    params: {parts: {type: int}}
    tables:
      samples: {values: {sample: [a]}}
      chunks: {file: "${{ split.table }}", columns: [chunk]}
    steps:
      split:
        each: [sample]
        out: {table: chunks.csv}
        run: (echo chunk; seq ${{ params.parts }}) > chunks.csv
      work: {each: [sample, chunk], out: {text: t}, run: "echo ${{ chunk }} > t"}
      gather:
        each: [sample]
        out: {text: t}
        run: xargs -r cat < ${{ work.text[*]? | lines }} > t
"""


@pytest.mark.parametrize("parts", [0, 1, pytest.param(10_000, marks=pytest.mark.slow), 300])
def test_a_splitter_may_write_any_number_of_rows(project, parts):
    project.pipeline(SPLIT)
    assert "once table chunks is written" in project.plan("--set", f"parts={parts}")
    project.run("--set", f"parts={parts}")
    assert project.result("gather/a/t").split() == [str(n + 1) for n in range(parts)]
    assert project.run("--set", f"parts={parts}").submitted == {}


def test_no_stale_part_is_gathered_and_clean_frees_it(project):
    project.pipeline(SPLIT)
    project.run("--set", "parts=5")
    assert project.run("--set", "parts=3").submitted == {"split": 1, "gather": 1}
    assert project.result("gather/a/t") == "1\n2\n3\n"
    assert "work/a/5" in project.wf("clean", "-n").out and project.has("work/a/5")
    project.wf("clean")
    assert sorted(path.name for path in (project.root / "results/work/a").iterdir()) == ["1", "2", "3"]
    assert project.run("--set", "parts=3").submitted == {}


def test_fan_out_streams_and_nests(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: [slow, quick]}}
          chunks: {glob: "${{ split.folder }}/{chunk}.txt"}
          pieces: {file: "${{ cut.table }}", columns: [piece], paths: [file]}
        steps:
          split:
            each: [sample]
            out: {folder: parts/}
            run: |
              [ ${{ sample }} = quick ] || until [ -e "$SCRATCH/go" ]; do sleep 0.02; done
              mkdir parts; for n in 10 9; do echo ${{ sample }}$n > parts/$n.txt; done
          cut:
            each: [sample, chunk]
            out: {table: t.tsv}
            run: |
              printf 'piece\\tfile\\nx\\tx\\ny\\t%s/y\\n' "$PWD" > t.tsv
              echo $(cat ${{ path }})x > x; echo $(cat ${{ path }})y > y
          work: {each: [sample, chunk, piece], out: {text: t}, run: "cat ${{ file }} > t"}
          merge: {each: [sample], out: {text: t}, run: "cat ${{ work.text[*] }} > t"}
          all: {out: {text: t}, run: "cat ${{ work.text[*] }} > t"}
    """)
    running = project.start("run", "pipeline.yaml", "-j", "2")
    eventually(lambda: project.has("merge/quick/t"))
    (project.scratch / "go").touch()
    project.finish(running)
    expected = [f"{s}{c}{p}" for s in ("slow", "quick") for c in (9, 10) for p in "xy"]
    assert project.result("all/t").split() == expected
    assert project.run().submitted == {}
    assert project.run("--force", "work/quick/9/y", "work/quick/9/y").submitted == {"work": 1}
    assert 'no task "work/quick/8"' in project.run("work/quick/8", status=2).err


def test_a_malformed_table_fails_only_its_writer_and_its_old_results_go(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: [a, b]}}
          chunks: {file: "${{ split.table }}", columns: [chunk]}
        steps:
          split:
            each: [sample]
            out: {table: t.csv}
            run: |
              printf 'chunk\\n1\\n' > t.csv
              if [ -e "$SCRATCH/${{ sample }}" ]; then echo 2,3 >> t.csv; fi
          work: {each: [sample, chunk], run: "true"}
          other: {each: [sample], run: "true"}
    """)
    project.run()
    (project.scratch / "b").touch()
    failed = project.run("--force", "split", status=1)
    assert (failed.counted("failed"), failed.counted("reused")) == ({"split": 1}, {"work": 1, "other": 2})
    assert "t.csv:3" in failed.err
    assert project.has("work/a/1") and not project.has("work/b") and not project.has("split/b")
    (project.scratch / "b").unlink()
    project.run()
    assert project.has("work/b/1")


def test_a_written_table_is_annotated_by_a_partial_sheet(project):
    project.pipeline("""
        tables:
          ploidy: {values: [{contig: chrY, ploidy: 1}], partial: true}
          contigs: {file: "${{ index.contigs }}", columns: [contig]}
        steps:
          index: {kind: generator, out: {contigs: c.tsv}, run: "printf 'contig\\\\nchr1\\\\nchrY\\\\n' > c.tsv"}
          call: {each: [contig], out: {text: t}, run: "echo ${{ ploidy or 2 }} > t"}
    """)
    project.run()
    assert (project.result("call/chr1/t"), project.result("call/chrY/t")) == ("2\n", "1\n")
    project.edit("pipeline.yaml", "contig: chrY", "contig: Y")
    assert 'contig "Y" of table "ploidy" has no row' in project.run(status=2).err


def test_a_generator_runs_only_when_a_wanted_task_needs_it(project):
    project.pipeline("""
        params: {given: {type: file, optional: true}}
        steps:
          index: {kind: generator, out: {text: t}, run: echo built > t}
          alone: {kind: generator, run: "true"}
          use: {out: {text: t}, run: "cat ${{ params.given or index.text }} > t"}
    """)
    project.write("mine", "given\n")
    assert project.run("--set", "given=mine").submitted == {"alone": 1, "use": 1}
    assert project.run().submitted == {"index": 1, "use": 1}


@pytest.mark.full
def test_a_huge_list_needs_lines_and_the_error_says_so(project):
    project.pipeline("""
        tables: {files: {glob: "in/{name}"}}
        steps:
          gather: {out: {text: t}, run: "cat ${{ path[*] }} | wc -c > t"}
    """)
    first = project.write("in/0", "x")
    for number in range(1, 100_000):
        (first.parent / str(number)).write_bytes(b"x")
    assert "| lines" in project.run(status=1).err
    project.edit("pipeline.yaml", "cat ${{ path[*] }}", "xargs cat < ${{ path[*] | lines }}")
    project.run()
    assert project.result("gather/t") == "100000\n"


def test_a_partial_table_annotates_a_product_and_does_not_limit_it(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: [a, b]}}
          ploidy: {values: [{sample: a, chrom: X, ploidy: 1}], partial: true}
          chroms: {values: {chrom: [1, X]}}
        steps:
          call: {each: [sample, chrom], out: {text: t}, run: "echo ${{ ploidy or 2 }} > t"}
          all: {out: {text: t}, run: "cat ${{ call.text[*] }} > t"}
    """)
    project.run()
    assert project.result("all/t").split() == ["2", "1", "2", "2"]


def test_a_written_table_links_others_for_steps_that_are_not_upstream_of_it(project):
    project.pipeline("""
        tables:
          refs: {values: [{species: mouse, ref: mm10}, {species: human, ref: hg38}]}
          samples: {values: {sample: [human, mouse]}}
          found: {file: "${{ classify.table }}", columns: [species]}
        steps:
          screen: {each: [sample, species], out: {hits: h}, run: touch h}
          classify:
            each: [sample]
            out: {table: t.csv}
            run: cat ${{ screen.hits[*] }}; (echo species; echo ${{ sample }}) > t.csv
          align: {each: [sample, species], out: {text: t}, run: "echo ${{ ref }} > t"}
    """)
    assert project.run().submitted == {"screen": 4, "classify": 2, "align": 2}
    assert project.result("align/human/human/t") == "hg38\n"


def test_two_written_tables_must_have_partners_both_ways(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: [s]}}
          one: {glob: {r1: "${{ a.folder }}/{chunk}.fq"}}
          two: {glob: {r2: "${{ b.folder }}/{chunk}/"}}
        steps:
          a: {each: [sample], out: {folder: d/}, run: mkdir d; touch d/1.fq}
          b: {each: [sample], out: {folder: d/}, run: mkdir -p d/1 d/2; touch d/1/x d/2/x}
          both: {each: [sample, chunk], run: "ls ${{ r1 }} ${{ r2 }}"}
    """)
    assert 'chunk "2" of table "two" has no row in table "one"' in project.run(status=1).err
    assert not project.has("both")


def test_a_file_in_a_written_table_has_its_companions(project):
    project.pipeline("""
        params: {index: a}
        tables: {parts: {glob: "${{ split.folder }}/part.{n}.bam"}}
        steps:
          split:
            out: {folder: d/}
            run: mkdir d; touch d/part.{1,2}.bam d/part.2.bam.bai; echo ${{ params.index }} > d/part.1.bam.bai
          use: {each: [n], run: "cat ${{ path }}.bai"}
    """)
    project.run()
    assert project.run("--set", "index=b").submitted == {"split": 1, "use": 1}


def test_inputs_that_a_table_passes_on_keep_their_edges_and_move_with_the_project(project, tmp_path):
    project.pipeline("""
        tables: {passed: {file: "${{ qc.table }}", columns: [bam], paths: [bam, bai, raw]}}
        steps:
          align: {in: {raw: raw.fq}, out: {bam: {path: a.bam, temp: true}}, run: "tee a.bam a.bam.bai < ${{ in.raw }}"}
          qc:
            in: {raw: raw.fq}
            out: {table: t.csv}
            run: (echo bam,bai,raw; echo ${{ align.bam }},${{ align.bam }}.bai,${{ in.raw }}) > t.csv
          call: {out: {text: t}, run: "cat ${{ bam }} ${{ bai }} ${{ raw }} > t"}
    """)
    project.write("raw.fq", "x")
    project.run()
    moved = Project(project.root.rename(tmp_path / "moved"), project.scratch)
    assert moved.run().submitted == {}
    assert moved.run("--force", "call").submitted == {"align": 1, "call": 1}
    assert moved.result("call/t") == "xxx" and not moved.has("align/a.bam")
