"""Pairing by key, conditions, and the rule that nothing goes missing or shifts in silence."""

import json

import pytest

COHORT = "patient,sample,status\np1,n1,0\np1,t1,1\np2,t2a,1\np2,n2,0\np2,t2b,1\np3,t3,1\n"


def cohort(project, step):
    project.write("cohort.csv", COHORT)
    project.pipeline(f"""
        tables: {{cohort: {{file: cohort.csv}}}}
        steps:
          align: {{each: [patient, sample], out: {{bam: b}}, run: "echo ${{{{ sample }}}} > b"}}
          call: {{{step}, out: {{text: t}}}}
    """)


def test_each_tumour_gets_its_own_patients_normal_or_none(project):
    pair = """run: "echo $(cat ${{ align.bam }} ${{ align.bam[sample=*, status='0']? }}) > t" """
    cohort(project, f"each: [patient, sample], when: status == 1, {pair}")
    assert project.run().submitted == {"align": 6, "call": 4}
    found = [project.result(f"call/{key}/t").split() for key in ("p1/t1", "p2/t2a", "p2/t2b", "p3/t3")]
    assert found == [["t1", "n1"], ["t2a", "n2"], ["t2b", "n2"], ["t3"]]
    project.edit("pipeline.yaml", "]?", "]")
    assert 'patient p3, sample t3 finds no "align" task' in project.errors()


def test_a_condition_that_the_key_contradicts_is_not_excused(project):
    cohort(
        project, """each: [patient, sample], when: status == 1, run: "cat ${{ align.bam[status='0']? }}" """
    )
    errors = project.errors()
    assert "can never hold" in errors and "sample=*" in errors


def test_a_list_with_a_condition_lines_up_with_its_column(project):
    lists = "${{ align.sample[*, status='1'] | join(',') }} $(cat ${{ align.bam[*, status='1'] }})"
    cohort(project, f'each: [patient], run: "echo {lists} > t"')
    project.run()
    assert project.result("call/p2/t") == "t2a,t2b t2a t2b\n"


def test_one_reference_to_several_tasks_is_an_error_in_the_agreed_form(project):
    project.write("s.csv", "sample,unit\n892,1\n892,2\n")
    project.pipeline("""
        tables: {reads: {file: s.csv}}
        steps:
          align: {each: [sample, unit], out: {bam: b}, run: touch b}
          merge:
            each: [sample]
            run: samtools merge ${{ align.bam }}
    """)
    assert project.errors().splitlines() == [
        'pipeline.yaml:6:25: step "merge" has one task for each sample, but sample 892 has 2 "align" tasks',
        "    6 |     run: samtools merge ${{ align.bam }}",
        "      |                         ^^^^^^^^^^^^^^^^",
        "      = to take them all, write ${{ align.bam[*] }}",
    ]


def test_a_control_may_be_absent_but_not_misspelt(project):
    project.write("s.csv", "sample,control\nchip,input\ninput,\n")
    project.pipeline("""
        tables: {t: {file: s.csv}}
        steps:
          align: {each: [sample], out: {bam: b}, run: "echo ${{ sample }} > b"}
          peaks:
            each: [sample]
            out: {text: t}
            run: echo ${{ align.bam[sample=control]? | flag('-c') }} > t
    """)
    project.run()
    assert project.result("peaks/chip/t") == f"-c {project.root}/results/align/input/b\n"
    assert project.result("peaks/input/t") == "\n"
    project.edit("s.csv", "chip,input", "chip,inptu")
    assert 'did you mean "input"' in project.errors()


OPTIONAL_TRIM = """
    tables: {t: {values: [{sample: a, trim: yes, reads: a.fq}, {sample: b, trim: No, reads: b.fq}], paths: [reads]}}
    steps:
      trim: {each: [sample], when: trim, out: {r: r}, run: "echo trimmed > r"}
      align: {each: [sample], out: {text: t}, run: "cat ${{ trim.r or reads }} > t"}
      qc: {out: {text: t}, run: "echo ${{ trim.sample[*] }} $(cat ${{ trim.r[*] }}) > t"}
"""


@pytest.fixture
def trimming(project):
    project.pipeline(OPTIONAL_TRIM)
    project.write("a.fq", "raw a\n")
    project.write("b.fq", "raw b\n")
    return project


def test_or_takes_the_right_side_for_a_task_that_when_removed(trimming):
    trimming.run()
    found = [trimming.result(path) for path in ("align/a/t", "align/b/t", "qc/t")]
    assert found == ["trimmed\n", "raw b\n", "a trimmed\n"]
    trimming.write("a.fq", "the side not taken\n")
    assert trimming.run().submitted == {}


def test_or_never_excuses_a_failure(trimming):
    trimming.edit("pipeline.yaml", "echo trimmed > r", "false")
    assert trimming.run(status=1).counted("blocked") == {"align": 1, "qc": 1}


def test_or_on_a_list_that_is_partly_there_is_an_error(trimming):
    trimming.edit("pipeline.yaml", "trim.r[*]", "trim.r[*] or reads[*]")
    assert "only partly there" in trimming.errors()


def test_an_optional_output_needs_a_question_mark_and_cannot_shift_a_list(project):
    project.pipeline("""
        tables: {t: {values: {sample: [a, b]}}}
        steps:
          find:
            each: [sample]
            out: {hits: {path: hits, optional: true}}
            run: if [ ${{ sample }} = b ]; then echo hit > hits; fi
          all: {out: {text: t}, run: "cat ${{ find.hits[*]? }} > t"}
    """)
    project.run()
    assert project.result("all/t") == "hit\n"
    project.edit("pipeline.yaml", "> t", "> t; echo ${{ find.sample[*] }}")
    assert "no longer lines up" in project.run(status=2).err
    assert not project.has("all")
    project.edit("pipeline.yaml", "[*]?", "[*]")
    assert "find/a did not write the optional output hits" in project.run(status=2).err


def test_partners_match_by_key_whatever_order_the_branches_finish_in(project):
    project.pipeline("""
        tables: {t: {values: {n: [1, 2, 3, 4]}}}
        steps:
          up: {each: [n], out: {text: t}, run: "sleep 0.0$((${{ n }} + RANDOM % 2)); echo up${{ n }} > t"}
          down: {each: [n], out: {text: t}, run: "sleep 0.0$((5 - ${{ n }} + RANDOM % 2)); echo down${{ n }} > t"}
          pair: {each: [n], out: {text: t}, run: "cat ${{ up.text }} ${{ down.text }} > t"}
          all: {out: {text: t}, run: "cat ${{ pair.text[*] }} > t"}
    """)
    for run in range(20):
        project.run("-j", "8", "-o", f"results/{run}")
        assert project.result(f"{run}/all/t") == "".join(f"up{n}\ndown{n}\n" for n in range(1, 5))


def test_values_env_resources_and_the_task_scope(project):
    project.write(
        "lib/count.yaml",
        """
        in: {data: , words: words.txt}
        with: {prefix: lib, suffix: end}
        out: {text: "${{ with.prefix }}.txt"}
        run: echo $(cat ${{ in.data }} ${{ in.words }}) ${{ with.suffix }} "$MODE" ${{ params.extra? }} > ${{ out.text }}
    """,
    )
    project.write("lib/words.txt", "beside")
    project.write("data.txt", "data ")
    project.pipeline("""
        params: {extra: {type: list, default: "-a 'b  c'"}}
        tables: {t: {values: [{sample: x/y, threads: 010}]}}
        defaults: {env: {MODE: "no"}, memory: 100M}
        steps:
          used: {use: lib/count.yaml, in: {data: data.txt}, with: {prefix: mine}}
          given:
            each: [sample]
            cpus: ${{ threads }}
            out: {text: "${{ sample }}.txt"}
            run: echo ${{ task.cpus }} ${{ task.memory_mb }} ${{ task.name }} $((${{ threads }} + 1)) > ${{ out.text }}
    """)
    done = project.run("-j", "4")
    assert project.result("used/mine.txt") == "data beside end no -a b  c\n"
    assert project.result("given/x%2Fy/x%2Fy.txt") == "4 100 given/x%2Fy 11\n"
    assert done.err.count("more than the pool has") == 1
    assert json.loads(project.wf("status", "--json").out) == done.json


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("each: [antibody, sample], run: 'x ${{ align.bam[sample=control]? }}'", "add antibody=*"),
        ("run: 'x ${{ align.bam[*] }} ${{ align.control[*]? }}'", "no longer lines up"),
        ("""run: "x ${{ r1[*] | join(',') }} ${{ r2[*]? | join(',') }}" """, "no longer lines up"),
        ("in: {t: '${{ trim.r[*]? }}'}, run: 'x ${{ in.t or r1[*] }}'", "only partly there"),
    ],
)
def test_a_question_mark_lets_nothing_go_missing_or_shift(project, step, message):
    project.write("s.csv", "antibody,sample,control,r1,r2\nctcf,c1,in1,s.csv,\ninput,in1,,s.csv,s.csv\n")
    project.pipeline(f"""
        tables: {{t: {{file: s.csv, paths: [r1, r2]}}}}
        steps:
          trim: {{each: [sample], when: control, out: {{r: r}}, run: x}}
          align: {{each: [antibody, sample], out: {{bam: b}}, run: x}}
          use: {{{step}}}
    """)
    assert message in project.errors()
