"""The benchmark's workloads, written for each engine so that all do the same work."""

from pathlib import Path

STRICT_MAKE = ["make", "-s", "-r", "SHELL=bash", ".SHELLFLAGS=-euo pipefail -c"]

FAN_WF = """
tables:
  samples: {file: samples.tsv, paths: [file]}
steps:
  a: {each: [sample], out: {text: t}, run: "cat ${{ file }} > ${{ out.text }}"}
  b: {each: [sample], out: {text: t}, run: "cat ${{ a.text }} > ${{ out.text }}"}
  c: {each: [sample], out: {text: t}, run: "cat ${{ b.text }} > ${{ out.text }}"}
  all: {out: {text: t}, run: "xargs cat < ${{ c.text[*] | lines }} > ${{ out.text }}"}
"""

FAN_MAKE = """
LAST := $(shell cat last.txt)
.SECONDARY:
out/all: $(LAST) ; xargs cat < last.txt > $@
out/%.a: in/% ; cat $< > $@
out/%.b: out/%.a ; cat $< > $@
out/%.c: out/%.b ; cat $< > $@
"""

FAN_SNAKEMAKE = """
rule all:
    input: open("last.txt").read().split()
    output: "out/all"
    shell: "xargs cat < last.txt > {output}"
""" + "".join(
    f"rule {name}:\n    input: '{source}'\n    output: 'out/{{s}}.{name}'\n    shell: 'cat {{input}} > {{output}}'\n"
    for name, source in (("a", "in/{s}"), ("b", "out/{s}.a"), ("c", "out/{s}.b"))
)

DOIT_TASKS = """
from doit.action import CmdAction

def task_all():
    for sources, target, command in STEPS:
        action = CmdAction(["bash", "-euo", "pipefail", "-c", command], shell=False)
        yield {"name": target, "file_dep": sources, "targets": [target], "actions": [action]}
"""

FAN_DOIT = """
LAST = open("last.txt").read().split()
STEPS = [(LAST, "out/all", "xargs cat < last.txt > out/all")]
for last in LAST:
    chain = ["in/" + last[4:-2], last[:-1] + "a", last[:-1] + "b", last]
    STEPS += [([source], target, f"cat {source} > {target}") for source, target in zip(chain, chain[1:])]
"""

SCATTER_WDL = """version 1.1
task say { input { Int n } command <<< echo ~{n} >>> output { Int said = read_int(stdout()) } }
workflow w {
  input { Int calls }
  scatter (n in range(calls)) { call say { input: n } }
  output { Array[Int] said = say.said }
}
"""


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_text(text)


def fan(folder: Path, tasks: int) -> str:
    """N samples, three chained steps each, and a gather. Returns what the gather must hold."""
    samples = [f"s{number}" for number in range(tasks // 3)]
    (folder / "in").mkdir(parents=True)
    write(folder, {f"in/{sample}": f"{sample}\n" for sample in samples})
    sheet = "sample\tfile\n" + "".join(f"{sample}\tin/{sample}\n" for sample in samples)
    write(folder, {"samples.tsv": sheet, "last.txt": "".join(f"out/{sample}.c\n" for sample in samples)})
    write(
        folder,
        {
            "p.yaml": FAN_WF,
            "Makefile": FAN_MAKE,
            "Snakefile": FAN_SNAKEMAKE,
            "dodo.py": FAN_DOIT + DOIT_TASKS,
        },
    )
    return "".join(f"{sample}\n" for sample in samples)


def chain(folder: Path, length: int) -> str:
    names = [*(f"s{number}" for number in range(1, length)), "all"]
    folder.mkdir()
    steps, rules, pairs = "", "", []
    for before, name in zip([None, *names], names, strict=False):
        source = f"out/{before}" if before else "in"
        given = f"${{{{ {before}.text }}}}" if before else "in"
        steps += (
            f'  {name}: {{in: {{text: "{given}"}}, out: {{text: t}}, run: "cat ${{{{ in.text }}}} > t"}}\n'
        )
        files = f"    input: '{source}'\n    output: 'out/{name}'\n"
        rules = f"rule {name}:\n{files}    shell: 'cat {{input}} > {{output}}'\n{rules}"
        pairs.append(([source], f"out/{name}", f"cat {source} > out/{name}"))
    write(
        folder,
        {
            "in": "text\n",
            "p.yaml": f"steps:\n{steps}",
            "Snakefile": rules,
            "dodo.py": f"STEPS = {pairs}\n{DOIT_TASKS}",
        },
    )
    return "text\n"


def regions(folder: Path, size: int) -> None:
    """Every region gathers every sample."""
    folder.mkdir()
    numbers = list(range(size))
    steps = """
  align: {each: [sample], out: {bam: b}, run: touch b}
  call: {each: [region], out: {vcf: v}, run: "cat ${{ align.bam[*] }} > v"}
"""
    write(
        folder,
        {"p.yaml": f"tables:\n  t: {{values: {{sample: {numbers}, region: {numbers}}}}}\nsteps:{steps}"},
    )


def trivial(folder: Path, tasks: int) -> None:
    folder.mkdir()
    start = f"tables:\n  t: {{values: {{n: {list(range(tasks))}}}}}\nsteps:\n  one:\n    each: [n]\n    out: {{text: t}}\n"
    write(
        folder,
        {
            "shell.yaml": f"{start}    run: cat /dev/null > t\n",
            "python.yaml": f"{start}    python: one.py:one\n",
        },
    )
    write(folder, {"one.py": "def one(text):\n    text.write_text('')\n"})


def skewed(folder: Path) -> None:
    """Twelve short tasks are listed before the start of one long chain."""
    folder.mkdir()
    text = f"""
tables:
  t: {{values: {{n: {list(range(12))}}}}}
steps:
  short: {{each: [n], always: true, run: sleep 0.25}}
  long: {{always: true, run: sleep 3}}
"""
    write(folder, {"p.yaml": text})


def large_input(folder: Path, megabytes: int) -> None:
    folder.mkdir()
    with (folder / "large").open("wb") as file:
        for number in range(megabytes):
            file.write(number.to_bytes(4) * 2**18)
    steps = 'steps:\n  use: {in: {data: %s}, run: "true"}\n  other: {run: "true"}\n'
    write(folder, {"large.yaml": steps % "large", "small.yaml": steps % "small.yaml"})


def sparse_reads(folder: Path, size: int) -> None:
    """A step that reads the start of each of 100 files of this size."""
    for number in range(100):
        with open(folder / f"{number}.fq", "wb") as file:
            file.truncate(size)
    step = 'head: {each: [n], out: {t: t}, run: "head -c 1 ${{ path }} > t"}'
    write(folder, {"p.yaml": f'tables: {{reads: {{glob: "{{n}}.fq"}}}}\nsteps:\n  {step}\n'})
