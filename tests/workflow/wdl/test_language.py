"""What a WDL workflow means, through the real `wf`."""

import os
import re
from pathlib import Path

import pytest

import workflow
from workflow.wdl.task import _as_key

ECHO = (
    "task echo { input { String s } command <<< echo '~{s}' >>> output { String o = read_string(stdout()) } }"
)


def test_scatters_conditions_and_called_workflows(project):
    project.write(
        "lib/inner.wdl",
        f"""
        version 1.1
        {ECHO}
        workflow inner {{
          input {{ String s  String end = "!" }}
          call echo {{ input: s = s + end }}
          output {{ String o = echo.o }}
        }}
        """,
    )
    project.workflow(
        """
        import "lib/inner.wdl" as lib
        struct Lane { String name  Int? reads }
        task width { command <<< echo 2 >>> output { Int n = read_int(stdout()) } }
        workflow w {
          input { Array[Lane] lanes }
          call width
          scatter (lane in lanes) {
            scatter (i in range(width.n)) {
              if (defined(lane.reads)) { call lib.inner { input: s = "~{lane.name}~{i}" } }
            }
          }
          scatter (nothing in range(0)) { call lib.echo as never { input: s = "" } }
          call lib.echo { input: s = sep(",", select_all(flatten(inner.o))) }
          output { Array[Array[String?]] all = inner.o  String joined = echo.o  Array[String] none = never.o }
        }
        """,
        lanes=[{"name": "a", "reads": 1}, {"name": "b"}],
    )
    assert "width" in project.plan() and not project.has("")
    assert project.run().submitted == {"width": 1, "inner.echo": 2, "echo": 1}
    assert project.outputs == {"all": [["a0!", "a1!"], [None, None]], "joined": "a0!,a1!", "none": []}
    assert not project.run().submitted


def test_a_command_runs_as_wdl_says_and_leaves_its_inputs_alone(project):
    for name in ("in/a.bam", "in/a.bam.bai", "other/a.bam", "tree/deep/leaf"):
        project.write(name, f"{name}\n")
    project.workflow(
        """
        task t {
          input { File bam  File index  File twin  Directory tree  env String quoted }
          command <<<
            false; echo "noise$NOT_SET" >&2
            cat '~{bam}.bai' '~{twin}' > read; touch '~{bam}.new' '~{tree}/new'; ln -s '~{bam}' link
            (cd '~{tree}'; find . -name leaf -type f) >> read
            for n in 2 10 1; do echo $n > part$n; done
            yes "$quoted" | head -n 1; exit 3
          >>>
          requirements { return_codes: [3] }
          output {
            Array[String] read = read_lines("read")  String out = read_string(stdout())  File link = "link"
            Array[File] parts = glob("part*")  File? absent = "never"  File same = twin
          }
        }
        workflow w {
          input { File bam  File index  File twin  Directory tree }
          call t { bam, index, twin, tree, quoted = "it's $(x)" }
          output {
            Array[String] read = t.read  String out = t.out  File link = t.link  File same = t.same
            Array[File] parts = t.parts  File? absent = t.absent  File written = write_lines(["x"])
          }
        }
        """,
        "1.2",
        bam="in/a.bam",
        index="in/a.bam.bai",
        twin="other/a.bam",
        tree="tree",
    )
    project.run()
    outputs = project.outputs
    assert outputs["read"] == ["in/a.bam.bai", "other/a.bam", "./deep/leaf"]
    assert (outputs["out"], outputs["absent"]) == ("it's $(x)", None)
    assert [Path(path).read_text() for path in outputs["parts"]] == ["1\n", "10\n", "2\n"]
    assert [*map(project.text_of, ("link", "same", "written"))] == ["in/a.bam\n", "other/a.bam\n", "x\n"]
    assert sorted(os.listdir(project.root / "in")) == ["a.bam", "a.bam.bai"]
    assert os.listdir(project.root / "tree") == ["deep"]
    assert not project.run().submitted


def test_a_failure_blocks_only_what_needs_it_and_leaves_no_outputs(project):
    text = """
        task t {
          input { String s }
          command <<< echo "said ~{s}" >&2; echo ~{s} > n; [ ~{s} != dies ] >>>
          output { Int n = read_int("n") }
        }
        workflow w {
          input { Array[String] all }
          scatter (s in all) { call t { input: s }  call t as next { input: s = "~{t.n + 1}" } }
          output { Array[Int] n = next.n }
        }
    """
    project.workflow(text, all=["1"])
    project.run()
    project.inputs(all=["1", "dies", "word", "5"])
    done = project.run(status=1)
    assert done.submitted == {"t": 3, "next": 1} and not project.has("outputs.json")
    assert "said dies" in done.err and re.search(
        r"t/2.*outputs cannot be worked out \(.*w.wdl:6\)", done.err, re.S
    )
    project.inputs(all=["1", "5"])
    assert not project.run().submitted and project.outputs == {"n": [2, 6]}


def test_outputs_read_nothing_that_is_not_tracked(project):
    task = "task t { input { String p } command {} output { String s = read_string(p) } }"
    project.workflow(f"{task} workflow w {{ call t }}", **{"t.p": str(project.write("a", "a"))})
    assert "pass it as a File" in project.run(status=1).err


def test_inputs_in_yaml_take_their_declared_types(project):
    inputs = "String id  String day  Map[Int, Boolean] m  Pair[Float, String] p  Int? n = 1"
    outputs = "Array[String] s = [id, day]  Boolean b = m[1]  Float f = p.left  Int? none = n"
    project.workflow(f"workflow w {{ input {{ {inputs} }} output {{ {outputs} }} }}")
    project.write("in.yaml", "id: 007\nday: 2024-01-01\nm: {1: true}\np: {left: 0.5, right: no}\nn: null")
    project.run("--params", "in.yaml")
    assert project.outputs == {"s": ["007", "2024-01-01"], "b": True, "f": 0.5, "none": None}


def test_a_file_with_no_workflow_runs_a_task(project):
    project.write("t.wdl", f"version 1.0\n{ECHO}\ntask other {{ command {{}} }}")
    assert "t.wdl#echo" in project.wf("run", "t.wdl", status=2).err
    assert "s=String  [required]" in project.wf("run", "t.wdl#echo", "--help").out
    project.wf("run", "t.wdl#echo", "--set", "s=007")
    assert project.outputs == {"o": "007"}


@pytest.mark.parametrize(
    ("body", "inputs", "said"),
    [
        ("input { Int n }", {}, r"w.wdl:3:.*w.n \(Int\) has no value"),
        ("input { Int n }", {"n": "x"}, r"inputs.json:1:.*must be of the type Int"),
        ("input { Int name = 1 }", {"nmae": 2}, r'inputs.json:1:.*no input "w.nmae".*name'),
        ("input { File f }", {"f": "."}, "needs a File"),
        ("input { File f }", {"f": "gone"}, "gone"),
        ("input { Object o }", {}, "w.wdl:3:.*Object is not supported"),
        ("call absent", {}, "w.wdl:3:.*absent"),
        ("Int n = ", {}, "w.wdl:3:"),
        ("Int n = select_first([None, [1][2]])", {}, "w.wdl:3:.*bounds"),
        ("scatter (i in range(99999999)) { call t { input: image = 'a' } }", {}, "w.wdl:3:.*limited to"),
        ("scatter (image in ['a', 'b']) { call t { input: image } }", {}, "w.wdl:2:.*image of t depends on"),
        ("call t { input: image = '' }", {"u.runtime.cpu": 1}, 'runtime of "u"'),
        ("call t { input: image = '' }", {"t.runtime.cpus": 1}, 'did you mean "cpu"'),
    ],
)
def test_what_cannot_run_is_refused_with_its_place(project, monkeypatch, body, inputs, said):
    task = "task t { input { String image } command {} runtime { container: image } }"
    project.workflow(f"{task}\nworkflow w {{ {body} }}", **inputs)
    monkeypatch.chdir(project.root)
    with pytest.raises(workflow.PipelineError, match=re.compile(said, re.S)):
        workflow.run(workflow.load("w.wdl", params_file="inputs.json"))
    assert not project.has("t")


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("memory", "4 GB", "3815M"),
        ("memory", "4GiB", "4096M"),
        ("memory", "0.5 G", "477M"),
        ("memory", 1048577, "2M"),
        ("cpus", 0.5, "1"),
        ("cpus", "4", "4"),
        ("gpus", True, "1"),
        ("gpus", False, ""),
        ("time", 90, "90m"),
        ("container", ["a:1", "b:1"], "docker://a:1"),
        ("container", "*", ""),
    ],
)
def test_runtime_values(key, value, text):
    assert _as_key(key, value) == text
