"""What counts as an output, and what keeps it a task's own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "damage", ["echo changed > parts/one", "rm parts/one", "touch parts/three", "rm -r parts"]
)
def test_a_change_inside_a_folder_output_is_noticed(project, damage):
    project.pipeline("""
        steps:
          make:
            out: {parts: parts/}
            run: mkdir parts; echo 1 > parts/one; echo 2 > parts/two
          use:
            out: {text: all}
            run: cat ${{ make.parts }}/* > all
    """)
    project.run()
    subprocess.run(["bash", "-c", damage], cwd=project.root / "results/make", check=True)
    assert project.run().submitted == {"make": 1}
    assert sorted(os.listdir(project.root / "results/make/parts")) == ["one", "two"]
    assert project.result("make/parts/one") == "1\n"


def test_a_step_that_alters_its_input_is_named_and_the_file_is_not_served(project):
    project.pipeline("""
        steps:
          make: {out: {text: a.txt}, run: echo pure > a.txt}
          spoil:
            out: {text: b.txt}
            run: echo dirt >> ${{ make.text }}; touch b.txt
    """)
    failed = project.run(status=1)
    assert "spoil failed: its input" in failed.err and "a.txt changed" in failed.err
    assert not project.has("make/a.txt") and not project.has("spoil")
    project.edit("pipeline.yaml", "echo dirt >> ${{ make.text }}; touch", "cp ${{ make.text }}")
    project.run()
    assert project.result("spoil/b.txt") == "pure\n"


def test_companions_are_tracked_and_other_files_are_not(project):
    project.pipeline("""
        params: {index: a, note: a}
        steps:
          make:
            out: {bam: x.bam}
            run: touch x.bam; echo ${{ params.index }} > x.bam.bai; echo ${{ params.note }} > note
          use: {run: "cat ${{ make.bam }}.bai"}
    """)
    project.run()
    assert project.run("--set", "note=b").submitted == {"make": 1}
    assert project.run("--set", "index=b").submitted == {"make": 1, "use": 1}


def test_a_link_to_an_input_becomes_a_file_of_its_own(project):
    project.pipeline("""
        steps:
          link:
            in: {genome: genome.fa}
            out: {soft: soft.fa, hard: hard.fa, inner: inner.fa}
            run: ln -s ${{ in.genome }} soft.fa; ln ${{ in.genome }} hard.fa; echo x > real; ln -s "$PWD/real" inner.fa
    """)
    project.write("genome.fa", "ACGT")
    project.run()
    assert project.run().submitted == {}
    project.write("genome.fa", "TTTT")
    assert [project.result(f"link/{name}.fa") for name in ("soft", "hard", "inner")] == [
        "ACGT",
        "ACGT",
        "x\n",
    ]


def test_no_link_to_another_tasks_file_is_left(project):
    project.pipeline("""
        steps:
          make: {out: {text: t}, run: touch t}
          stage: {out: {text: t}, run: "ln -s ${{ make.text }} staged; cp staged t"}
    """)
    project.run()
    assert os.listdir(project.root / "results/stage") == ["t"]


def test_a_log_is_no_part_of_an_output_but_counts_for_a_task_that_reads_it(project):
    project.pipeline("""
        steps:
          align: {out: {bam: s.bam}, run: echo same > s.bam; date +%N > s.log}
          call: {run: "cat ${{ align.bam }}"}
          rate: {run: "bam=${{ align.bam }}; cat ${bam%.bam}.log"}
    """)
    project.run()
    assert project.run("--force", "align").submitted == {"align": 1, "rate": 1}
    (project.root / "results/align/s.log").unlink()
    assert project.run("call").submitted == {}


def test_temp_deletes_only_the_output_and_its_indexes(project):
    project.pipeline("""
        steps:
          align:
            out: {bam: {path: P2.T.bam, temp: true}}
            run: touch P2.T.bam P2.T.bam.bai P2.T.bai P2.T.flagstat P2.T_stats.txt P2.T.bam.md5 P2.N.bai
          call: {run: "cat ${{ align.bam }}"}
    """)
    project.run()
    assert project.run().submitted == {}
    kept = ["P2.N.bai", "P2.T.bam.md5", "P2.T.flagstat", "P2.T_stats.txt"]
    assert sorted(os.listdir(project.root / "results/align")) == kept


def test_a_staged_input_is_never_copied(project):
    project.write("flowcell/big", "reads")
    project.pipeline("""
        tables: {parts: {file: "${{ split.sheet }}", columns: [part, file], paths: [file]}}
        steps:
          align: {out: {bam: x.bam}, run: echo reads > x.bam; touch x.bam.bai}
          call:
            in: {raw: flowcell/big}
            out: {vcf: S1.vcf}
            run: ln -s ${{ align.bam }} S1.bam; ln -s ${{ align.bam }}.bai S1.bai; ln -s ${{ in.raw }} S1.fq; touch S1.vcf
          rename: {out: {bam: y.bam}, run: "ln -s ${{ align.bam }} y.bam; ln -s ${{ align.bam }}.bai y.bam.bai"}
          split:
            in: {raw: flowcell}
            out: {sheet: s.csv}
            run: ln -s ${{ in.raw }} staged; ln -s ${{ align.bam }} a.bam; printf 'part,file\\n1,a.bam\\n' > s.csv
          use: {each: [part], out: {o: o}, run: "cat ${{ file }} > o"}
    """)
    project.run()
    results = project.root / "results"
    assert sorted(os.listdir(results / "call")) == ["S1.fq", "S1.vcf"]
    assert (results / "call/S1.fq").is_symlink() and (results / "split/staged").is_symlink()
    assert (results / "rename/y.bam").samefile(results / "align/x.bam")
    assert not (results / "rename/y.bam").is_symlink() and project.has("rename/y.bam.bai")
    assert project.result("use/1/o") == "reads\n"
    assert project.run().submitted == {}


def test_litter_fails_nothing_and_reruns_nothing(project):
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.write("bin/main.py", "import helper; print(helper.N)")
    project.write("bin/helper.py", "N = 1")
    project.pipeline("""
        steps:
          a: {in: {bin: bin}, out: {d: d/}, run: "mkdir d; python3 ${{ in.bin }}/main.py > d/o; cp -r ${{ in.bin }} d"}
          b: {run: "cat ${{ a.d }}/o"}
    """)
    project.run()
    assert (project.root / "bin/__pycache__").exists()
    for folder in ("bin", "results/a/d", "results/a"):
        project.write(f"{folder}/.DS_Store", "x")
    assert project.run("--force", "b").submitted == {"b": 1}
    project.write("bin/helper.py", "N = 22")
    assert project.run().submitted == {"a": 1, "b": 1}
    assert project.result("a/d/o") == "22\n" and not project.has(".wf/edited")


def test_no_index_is_older_than_its_data(project):
    project.write("site.yaml", "store: store")
    project.pipeline("""
        steps:
          ref:
            kind: generator
            out: {d: ref/}
            run: mkdir ref; for i in {1..9}; do touch -d @100 ref/$i.vcf.gz.tbi; touch -d @101 ref/$i.vcf.gz; done
          copy: {out: {d: d/}, run: "ln -s ${{ ref.d }} d"}
    """)
    for results in ("built", "borrowed"):
        project.run("--profile", "site.yaml", "-o", results)
        times = {path.stat().st_mtime for path in (project.root / results).glob("*/*/*.vcf.gz*")}
        assert times == {101}


def test_a_path_that_a_tool_recorded_of_its_own_file_still_works(project):
    project.pipeline("""
        params: {gene: a}
        steps:
          index:
            out: {d: idx/}
            run: mkdir idx; echo ${{ params.gene }} | tee idx/g > side; realpath idx/g side > idx/catalogue
          plot: {out: {o: o}, run: "xargs cat < ${{ index.d }}/catalogue > o"}
    """)
    for gene, submitted in (("a", 2), ("a", 0), ("b", 2), ("a", 0)):
        assert len(project.run("--set", f"gene={gene}").submitted) == submitted
        assert project.result("plot/o") == f"{gene}\n" * 2
    project.wf("clean")
    assert [Path(path).read_text() for path in project.result("index/idx/catalogue").split()] == ["a\n"] * 2
    shutil.copytree(project.root / "results", project.root / "followed")
    assert project.run("-o", "followed").submitted == {}
    assert not (project.root / "followed/.wf/edited").exists()


def test_a_name_may_hold_a_no_break_space(project):
    project.write("reads/liver\xa01.fq", "")
    project.pipeline("""
        tables: {t: {glob: "reads/{sample}.fq"}}
        steps:
          a: {each: [sample], out: {bam: "${{ sample }}.bam"}, run: "cp ${{ path }} ${{ out.bam }}"}
    """)
    project.run()
    assert project.has("a/liver%C2%A01/liver\xa01.bam")


def test_libraries_are_told_how_many_threads_to_start(project):
    project.env["OPENBLAS_NUM_THREADS"] = "64"
    project.write("step.py", "import os\ndef f(o): o.write_text(os.environ['MKL_NUM_THREADS'])")
    project.pipeline("""
        defaults: {out: {o: o}}
        steps:
          one: {run: &say echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $POLARS_MAX_THREADS > o}
          three: {cpus: 3, run: *say}
          own: {env: {OMP_NUM_THREADS: 5, POLARS_MAX_THREADS: 2}, run: *say}
          python: {cpus: 2, python: step.py:f}
    """)
    project.run("-j", "3")
    said = [project.result(f"{step}/o").strip() for step in ("one", "three", "own", "python")]
    assert said == ["1 1 1", "3 3 3", "5 5 2", "2"]
    assert project.run("-j", "1").submitted == {}


def test_an_address_that_a_step_takes_as_text_leaves_no_password_behind(project):
    project.write("step.py", "def f(url): print(url)")
    project.pipeline("""
        params: {url: {}}
        steps:
          shell: {env: {URL: "${{ params.url }}"}, run: "echo ${{ params.url }}; cat ${{ params.url | lines }}"}
          python: {python: step.py:f, with: {url: "${{ params.url }}"}}
    """)
    project.run("--set", "url=https://me:hush1@example.org/a?id=7&sig=hush2")
    kept = b"".join(path.read_bytes() for path in (project.root / "results").rglob("*") if path.is_file())
    assert b"hush" not in kept and b"example.org/a?id=7" in kept
    project.pipeline("""
        tables: {t: {values: {url: ["https://me:hush@example.org/a"]}}}
        steps: {a: {each: [url], run: "true"}}
    """)
    assert "url holds a password" in project.errors()


def test_linked_parts_and_indexes_stay_with_their_own_output(project):
    project.pipeline("""
        steps:
          a: {out: {bed: g.bed}, run: 'touch g.bed g.bim'}
          b:
            out: {bed: h.bed, w: {path: w/, temp: true}, bam: x.bam, stats: x.flagstat}
            run: |
              bed=${{ a.bed }}; touch h.bed x.flagstat; ln -s ${bed%.bed}.bim h.bim
              mkdir w; touch w/a.bam w/a.bai; ln -s w/a.bam x.bam; ln -s w/a.bai x.bam.bai
        publish: {stats.txt: "${{ b.stats }}"}
    """)
    assert project.run().json["published"]["files"] == 1
    assert project.has("b/h.bim") and project.has("b/x.bam.bai") and not project.has("b/w")
