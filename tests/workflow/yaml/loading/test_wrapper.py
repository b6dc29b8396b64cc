"""`use: wrapper:NAME`, with wrappers of our own that use what the public ones do."""

# ruff: noqa: F811
import json
import os

import pytest

from harness import need_tools
from software import conda  # noqa: F401

LOOK = """
    import json
    from snakemake.shell import shell
    from snakemake.utils import makedirs

    log = snakemake.log_fmt_shell(stdout=False)
    makedirs("made")
    def read(paths):
        return shell("cat {paths}", read=True).split()
    seen = {
        "placed": read(snakemake.input), "index": read(snakemake.input.index), "second": read(snakemake.input[1]),
        "names": list(snakemake.input.keys()), "params": dict(snakemake.params.items()),
        "none": snakemake.params.get("absent", "default"), "sample": snakemake.wildcards.sample,
        "share": [snakemake.threads, snakemake.resources.mem_mb],
        "quoted": list(shell("echo {snakemake.params.text:q}", iterable=True)),
    }
    json.dump(seen, open(snakemake.output[0], "w"))
    shell("cat {snakemake.input[0]}.fai > {snakemake.input[0]}.tbi; (echo to the log >&2) {log}")
"""
PIPELINE = """
    wrappers: {source: catalogue}
    params: {fast: {type: bool, default: false}}
    tables: {samples: {values: {sample: [liver]}}}
    steps:
      look:
        use: wrapper:bio/look
        each: [sample]
        in: {_ref: "odd; name/g $x.fa", index: [b, c]}
        with: {on: true, n: 3, word: "false", fast: "${{ params.fast }}", sizes: [1, 2.5],
               text: "it's", id: "ID:${{ sample }}"}
        out: {seen: seen.json, tbi: g__x.fa.tbi}
        memory: 300M
"""


@pytest.fixture
def look(project):
    project.write("catalogue/bio/look/wrapper.py", LOOK)
    project.write("catalogue/bio/look/environment.yaml", "channels: [conda-forge]\ndependencies: [tree]\n")
    project.write("catalogue/bio/look/meta.yaml", "description: Looks at a genome.\ninput: [a FASTA file]\n")
    for name, text in {"odd; name/g $x.fa": "a", "odd; name/g $x.fa.fai": "fai", "b": "b", "c": "c"}.items():
        project.write(name, f"{text}\n")
    project.pipeline(PIPELINE)
    return lambda status=0: project.run("--software", "host", status=status)


def test_a_wrapper_gets_what_snakemake_would_give_it(project, look):
    look()
    assert json.loads(project.result("look/liver/seen.json")) == {
        "placed": ["a", "b", "c"],
        "index": ["b", "c"],
        "second": ["b"],
        "names": ["index"],
        "params": {
            "on": True,
            "n": 3,
            "word": "false",
            "fast": False,
            "sizes": [1, 2.5],
            "text": "it's",
            "id": "ID:liver",
        },
        "none": "default",
        "sample": "liver",
        "share": [1, 300],
        "quoted": ["it's"],
    }
    assert (
        project.result("look/liver/g__x.fa.tbi") == "fai\n"
        and len(os.listdir(project.root / "odd; name")) == 2
    )
    assert "to the log" in project.wf("logs", "look/liver").out
    assert not look().submitted


def test_its_text_the_order_of_its_inputs_their_indexes_and_the_types_of_its_values_count(project, look):
    look()
    for name, old, new in [
        ("catalogue/bio/look/wrapper.py", "default", "other"),
        ("pipeline.yaml", "n: 3", 'n: "3"'),
        ("pipeline.yaml", 'on: true, n: "3"', 'n: "3", on: true'),
        ("odd; name/g $x.fa.fai", "fai", "rebuilt"),
    ]:
        project.edit(name, old, new)
        assert look().submitted == {"look": 1}, new


def test_a_failure_shows_the_log_and_a_cell_is_never_run(project, look):
    project.edit("catalogue/bio/look/wrapper.py", "to the log >&2", "no such option >&2; false | cat")
    assert "no such option" in look(status=1).err
    project.edit("pipeline.yaml", "[liver]", '["a;touch $SCRATCH"]')
    assert "cannot be given 'a;touch $SCRATCH'" in look(status=1).err


def test_no_cell_is_run_as_a_wildcard_or_through_a_call(project):
    project.write(
        "c/bio/key/wrapper.py", "from snakemake import shell\nshell('echo {snakemake.wildcards.id}')"
    )
    project.write("c/bio/param/wrapper.py", "from snakemake import shell\nshell('echo {snakemake.params.v}')")
    project.write(
        "sub.yaml", "params: {v: {}}\nsteps: {s: {use: 'wrapper:bio/param', with: {v: '${{ params.v }}'}}}"
    )
    project.pipeline("""
        wrappers: {source: c}
        tables: {t: {values: {id: ["a;true"]}}}
        steps:
          key: {use: "wrapper:bio/key", each: [id]}
          call: {pipeline: sub.yaml, each: [id], with: {v: "${{ id }}"}}
    """)
    done = project.run(status=1)
    assert (
        done.counted("failed") == {"key": 1, "call.s": 1} and done.err.count("cannot be given 'a;true'") == 2
    )


def test_a_declared_index_wins_over_one_that_lies_beside_and_yours_is_never_written(project):
    code = (
        "shell('for x in {snakemake.input.bams}; do cat $x.bai >> {snakemake.output}; echo > $x.csi; done')"
    )
    project.write("c/bio/w/wrapper.py", f"from snakemake import shell\n{code}")
    for name in ("a/x.bam", "a/x.bam.bai", "a/x.bam.csi", "b/x.bam", "ia/x.bam.bai", "ib/x.bam.bai"):
        project.write(name, f"{name}\n")
    project.pipeline("""
        wrappers: {source: c}
        steps: {w: {use: "wrapper:bio/w", in: {bams: [a/x.bam, b/x.bam], i: [ia/x.bam.bai, ib/x.bam.bai]}, out: {o: o}}}
    """)
    project.run()
    assert project.result("w/o") == "ia/x.bam.bai\nib/x.bam.bai\n"
    assert (project.root / "a/x.bam.csi").read_text() == "a/x.bam.csi\n"
    project.edit("pipeline.yaml", ", ib/x.bam.bai", "")
    assert "2 of x.bam for 1 of x.bam.bai" in project.run(status=1).err
    project.edit("pipeline.yaml", "bams: [a/x.bam, ", "bam: [")
    assert 'wants "bams" under `in`, which has bam, i' in project.run(status=1).err


def test_params_keep_their_text_and_another_sources_helper_reruns(project):
    for source in "12":
        project.write(f"c{source}/bio/w/helper.py", f"VERSION = {source}")
        code = "import helper\nprint(helper.VERSION, list(snakemake.params), file=open('o', 'w'))"
        project.write(f"c{source}/bio/w/wrapper.py", code)
    project.pipeline("""
        wrappers: {source: c1}
        params: {a: {type: text, default: 1.10}, b: 5, c: 892}
        steps: {w: {use: "wrapper:bio/w", with: {a: "${{ params.a }}", b: "${{ params.b }}", c: "${{ params.c }}"}}}
    """)
    for source in "12":
        project.edit("pipeline.yaml", "c1", f"c{source}")
        project.run("--set", "b=0.5", "--set", "c=007")
        assert project.result("w/o") == f"{source} ['1.10', 0.5, '007']\n"


def test_its_environment_is_the_default_conda(project, look, conda):
    project.write("catalogue/bio/look/wrapper.py", LOOK + '    shell("type -P tree > tree")\n')
    project.run()
    assert project.result("look/liver/tree").startswith(f"{project.root}/results/.wf/software/")
    assert "software" in project.plan("--software", "host")


def test_wrappers_are_found_and_slips_are_named(project, look):
    found = project.wf("steps", "--search", "GENOME").out
    assert (
        "wrapper:bio/look: Looks at a genome.\n  in:   index, item 2, item 1\n        # a FASTA file" in found
    )
    project.edit("pipeline.yaml", "bio/look", "bio/lok")
    assert 'did you mean "bio/look"' in project.errors()
    project.edit("pipeline.yaml", "wrappers: {source: catalogue}", "")
    assert "where wrappers come from" in project.errors()


def test_a_wrapper_in_r(project):
    need_tools("Rscript")
    project.write(
        "catalogue/bio/r/wrapper.R",
        """
        sink(file(snakemake@log[[1]], open = "wt"), type = "message")
        seen <- c(readLines(snakemake@input[[2]]), length(snakemake@input[["tables"]]), snakemake@params$n + 1,
                  isTRUE(snakemake@params[["on"]]), snakemake@params$words,
                  is.null(snakemake@params$absent), snakemake@threads)
        writeLines(paste(seen, collapse = "|"), snakemake@output[["o"]])
        """,
    )
    project.write("a", "a\n"), project.write("b", "b\n")
    project.pipeline(r"""
        wrappers: {source: catalogue}
        steps:
          r: {use: "wrapper:bio/r", in: {tables: [a, b]}, with: {n: 2, on: true, words: ['"x\', é]}, out: {o: o}}
    """)
    project.run()
    assert project.result("r/o") == 'b|2|3|TRUE|"x\\|é|TRUE|1\n'
