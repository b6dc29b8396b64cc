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
