"""Outputs that are values or lists of files, and a `when` that reads a value."""

import pytest

from steps.values import read_value

GATED = """
    params: {least: {type: float, default: 0.5}}
    tables: {samples: {file: samples.csv, paths: [reads]}}
    steps:
      qc:
        each: [sample]
        out: {rate: {type: float}, strand: {type: text}}
        run: |
          head -1 ${{ reads }} > ${{ out.rate }}
          echo "  it's $(sed -n 2p ${{ reads }}) " > ${{ out.strand }}
      count:
        each: [sample]
        when: sample != 'never' and qc.rate >= params.least
        env: {STRAND: "${{ qc.strand }}"}
        out: {tsv: counts.tsv}
        run: echo ${{ sample }} ${{ qc.strand }} "$STRAND" > ${{ out.tsv }}
      all:
        out: {text: all.txt}
        run: echo ${{ count.sample[*] }} ${{ qc.rate[*] }} | cat - ${{ count.tsv[*] }} > ${{ out.text }}
"""


@pytest.fixture
def gated(project):
    project.pipeline(GATED)
    project.write("samples.csv", "sample,reads\na,a.txt\nb,b.txt\nnever,n.txt\n")
    for name, text in (("a", "0.9\nfwd\n"), ("b", "1e-1\nrev\n"), ("n", "1\nrev\n")):
        project.write(f"{name}.txt", text)
    return project


@pytest.mark.parametrize(
    ("kind", "content", "value"),
    [
        ("text", b"  two words \n", "two words"),
        ("text", b"", ""),
        ("int", b"\xef\xbb\xbf010\r\n", "10"),
        ("float", b"1e-7\n", "1e-7"),
        ("bool", b"YES", "true"),
        ("list", b" a b\r\n\nc\n", ["a b", "c"]),
        ("list", b"\n", []),
    ],
)
def test_a_value_is_read_by_its_type(tmp_path, kind, content, value):
    (tmp_path / "x").write_bytes(content)
    assert read_value(str(tmp_path / "x"), kind) == value


@pytest.mark.parametrize(
    ("kind", "content", "complaint"),
    [
        ("int", b"1.5", "no int"),
        ("int", b"1\n2", "no int"),
        ("float", b"", "no float"),
        ("float", b"nan", "no float"),
        ("bool", b"maybe", "no bool"),
        ("text", b"\xff", "UTF-8"),
        ("text", b"a\0", "NUL"),
        pytest.param("list", b"x" * (2**20 + 1), "1 MiB", id="large"),
    ],
)
def test_a_value_that_is_not_of_its_type_is_refused(tmp_path, kind, content, complaint):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ValueError, match=complaint):
        read_value(str(tmp_path / "x"), kind)


def test_a_value_decides_which_tasks_run_and_the_run_says_so(gated):
    plan = gated.wf("plan", "pipeline.yaml", "--json").json["steps"]
    assert list(plan["count"]["maybe"]) == ["count/a", "count/b"] and not plan["count"]["run"]
    done = gated.run()
    assert done.json["removed"] == ["count/b"] and done.json["state"] == "succeeded"
    assert "removed by `when`: count/b" in done.err
    assert gated.result("all/all.txt") == "a 0.9 1e-1 1\na it's fwd it's fwd\n"
    assert "`when` removes count/b" in gated.plan() and "nothing to do" in gated.plan()
    assert gated.run().submitted == {}


def test_the_same_value_stops_a_change_and_a_removed_result_comes_back(gated):
    gated.run()
    gated.write("a.txt", "0.9\nfwd\nmore\n")
    assert "maybe count/a" in gated.plan()
    assert gated.run().submitted == {"qc": 1}
    assert gated.run("--set", "least=0").submitted == {"count": 1, "all": 1}
    assert gated.run().submitted == {}
    assert not gated.has("count/b") and "it's rev" not in gated.result("all/all.txt")
    assert gated.run("--set", "least=0").submitted == {}
    gated.write("a.txt", "0.9\nrev\n")
    assert "qc.strand changed from" in gated.run().err


def test_a_wrong_value_fails_the_task_that_wrote_it(gated):
    gated.write("b.txt", "high\nrev\n")
    (failure,) = gated.run(status=1).json["failures"]
    assert (failure["task"], failure["kind"]) == ("qc/b", "output")
    assert "out.rate is 'high', which is no float" in failure["message"]


def test_a_step_that_needs_a_removed_task_is_warned_of_and_then_refused(gated):
    gated.pipeline(
        GATED + "      next: {each: [sample], when: sample != 'never', run: 'cat ${{ count.tsv }}'}\n"
    )
    done = gated.run(status=1)
    assert 'give step "next" the same `when`' in done.err and 'sample b has no "count" task' in done.err
    gated.edit("pipeline.yaml", "when: sample != 'never',", "when: sample != 'never' and qc.rate >= 0.5,")
    assert gated.run().json["removed"] == ["count/b", "next/b"]


def test_a_removed_task_needs_neither_its_cells_nor_its_generators(project):
    project.pipeline("""
        tables: {samples: {values: [{sample: a, mate: x}, {sample: b}]}}
        steps:
          look: {each: [sample], out: {paired: {type: bool}}, run: 'echo ${{ mate? or 0 }} | tr x 1 > paired'}
          index: {kind: generator, each: [sample], out: {i: i}, run: touch i}
          pair: {each: [sample], when: look.paired, run: 'echo ${{ mate }} ${{ index.i }}'}
          other: {each: [sample], when: not look.paired and sample == 'a', run: 'echo ${{ index.i }}'}
    """)
    assert project.run().submitted == {"look": 2, "index": 1, "pair": 1}


def test_values_serve_in_resources_arithmetic_paths_and_lists(project):
    project.pipeline("""
        tables: {samples: {values: {sample: [a, b, c]}}}
        steps:
          size:
            out: {n: {type: int}, names: {type: list}, note: {type: text, optional: true}}
            run: echo 0300 > ${{ out.n }}; printf 'a\\nc d\\nc\\n' > ${{ out.names }}
          use:
            each: [sample]
            when: sample in size.names
            memory: ${{ size.n }}M
            out: {text: "${{ size.n }}.txt"}
            run: >
              printf '%s|' ${{ task.memory_mb }} $(( ${{ size.n }} + 1 )) ${{ size.names }} ${{ size.note or 'no' }}
              > ${{ out.text }}
    """)
    assert project.run().submitted == {"size": 1, "use": 2}
    assert project.result("use/c/300.txt") == "300|301|a|c d|c|no|"


def test_python_steps_return_values_and_take_them(project):
    project.write(
        "code.py",
        """
        import os
        def one(): os.chdir("/"); return 0.25
        def several(files):
            for path in files: path.write_text("x")
            return {"ok": True, "names": ["a", 2], "maybe": None}
        def take(rate: float, ok: bool, names: list[str], parts: list, text):
            text.write_text(repr((rate, ok, names, [path.name for path in parts])))
        def wrong(): return ["a"]
        """,
    ).rename(project.root / "mine.py")
    project.pipeline("""
        steps:
          one: {python: "mine.py:one", out: {rate: {type: float}}}
          several:
            python: mine.py:several
            out: {ok: {type: bool}, names: {type: list}, maybe: {type: int, optional: true}, files: [p, q]}
          take:
            python: mine.py:take
            in: {parts: "${{ several.files }}"}
            with: {rate: "${{ one.rate }}", ok: "${{ several.ok }}", names: "${{ several.names }}"}
            out: {text: text}
          wrong: {python: "mine.py:wrong", out: {name: {type: text}}}
    """)
    assert "returned ['a'] for name, which is no text" in project.run(status=1).err
    assert project.result("take/text") == "(0.25, True, ['a', '2'], ['p', 'q'])"


def test_lists_of_files_keep_their_order_and_their_companions(project):
    project.pipeline("""
        tables: {samples: {values: {sample: ["a[1]", b]}}}
        steps:
          split:
            each: [sample]
            out: {parts: {glob: "${{ sample }}_*.bam", temp: true}, pair: [z/r2, r1], none: {glob: "*.x", optional: true}}
            run: |
              for n in 10 2; do echo ${{ sample }}$n | tee ${{ sample }}_$n.bam > ${{ sample }}_$n.bam.bai; done
              for file in ${{ out.pair }}; do echo $file > $file; done
          own: {each: [sample], out: {o: o}, run: 'cat ${{ split.parts }} ${{ split.pair }} ${{ split.none? }} > o'}
          all: {out: {o: o}, run: 'for bam in ${{ split.parts[*] }}; do cat $bam.bai; done > o'}
    """)
    project.run()
    assert project.result("own/b/o").split() == ["b2", "b10", "z/r2", "r1"]
    assert project.result("all/o").split() == ["a[1]2", "a[1]10", "b2", "b10"]
    assert sorted(path.name for path in (project.root / "results/split/b").iterdir()) == ["r1", "z"]
    assert project.run().submitted == {}
    project.edit("pipeline.yaml", "cat $bam.bai", "cat $bam")
    assert project.run().submitted == {"split": 2, "all": 1}


def test_a_pattern_that_matches_nothing_fails_its_task(project):
    project.pipeline("steps: {a: {out: {parts: {glob: 'p*.fq'}}, run: touch q.fq}}")
    assert "a file that matches p*.fq (out.parts); it wrote q.fq" in project.run(status=1).err


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("{when: a.file == 'x', run: ls}", "a.file is a file"),
        ("{when: a.nothing, run: ls}", "give one of its outputs a `type`"),
        ("{in: {x: '${{ a.n }}'}, run: ls}", "a.n is a value, not a file"),
        ("{run: 'echo x${{ a.parts }}'}", "a.parts is a list"),
        ("{out: {x: {type: int, temp: true}}, run: ls}", "is a value"),
        ("{out: {x: {type: number}}, run: ls}", '`type` cannot be "number"'),
        ("{out: {x: {glob: '*', path: y}}, run: ls}", "both `path` and `glob`"),
        ("{out: {x: {glob: '../*'}}, run: ls}", "not inside the task's folder"),
        ("{out: {x: [p, p]}, run: ls}", "the same path"),
        ("{out: {x: [p, q/]}, run: ls}", "takes no folder"),
        ("{out: {x: {glob: '*'}}, run: 'ls ${{ out.x }}'}", "is a pattern"),
        ("{when: b.n > 1, out: {n: {type: int}}, run: ls}", "cycle"),
    ],
)
def test_mistakes_show_before_a_run(project, step, complaint):
    project.pipeline(
        f"steps:\n  a: {{out: {{file: f, n: {{type: int}}, parts: [p, q]}}, run: ls}}\n  b: {step}\n"
    )
    errors = project.errors()
    assert complaint in errors and "pipeline.yaml:3:" in errors


def test_a_change_of_type_cannot_be_accepted(gated):
    gated.run()
    gated.edit("pipeline.yaml", "{type: float}", "{type: int}")
    assert "other outputs now" in gated.wf("accept", "qc", status=1).err
