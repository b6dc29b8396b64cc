"""The kinds of join, references against a brute-force model, and no traceback from any mutated pipeline."""

import itertools
import json
import random
import re
import shutil
import textwrap

import pytest

import workflow
from harness import REPOSITORY

COLUMNS = ["patient", "sample", "status", "lane", "contig"]
WHENS = {
    None: lambda row: True,
    "status == '1'": lambda row: row["status"] == "1",
    "lane != 'l1'": lambda row: row["lane"] != "l1",
    "contig == 'c0' or status == '0'": lambda row: row["contig"] == "c0" or row["status"] == "0",
}


def joined_with_samples(project, table):
    """Return the pairs (sample, x) that joining the table with the samples a and b gives."""
    path = project.pipeline(f"""
        tables: {{samples: {{values: {{sample: [a, b]}}}}, other: {{{table}}}}}
        steps: {{s: {{each: [sample], with: {{x: "${{{{ x[*]? }}}}"}}, run: "true"}}}}
    """)
    tasks = workflow.load(path).frontend().steps["s"].tasks.values()
    return [(*task.key, x) for task in tasks for x in task.value("with.x").items or [None]]


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("values: [{sample: b, x: 2}, {sample: a, x: 1}]", [("a", "1"), ("b", "2")]),
        ("values: [{sample: a, x: 1}], partial: true", [("a", "1"), ("b", None)]),
        ("values: {x: [1, 2]}", [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]),
    ],
    ids=["inner join", "left join", "product"],
)
def test_each_kind_of_join_gives_its_rows(project, table, rows):
    assert joined_with_samples(project, table) == rows


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("values: [{sample: a, x: 1}]", 'sample "b" of table "samples" has no row in table "other"'),
        ("values: [{sample: c, x: 1}], partial: true", 'sample "c" of table "other" has no row'),
    ],
    ids=["inner join", "right side of a left join"],
)
def test_a_join_never_drops_a_row_silently(project, table, message):
    with pytest.raises(workflow.PipelineError, match=message):
        joined_with_samples(project, table)


def random_study(chance):
    samples = [
        {"patient": f"p{chance.randrange(3)}", "sample": f"s{number}", "status": chance.choice("01")}
        for number in range(chance.randint(1, 5))
    ]
    lanes = [
        {"sample": row["sample"], "lane": f"l{n}"} for row in samples for n in range(chance.randint(1, 2))
    ]
    chance.shuffle(lanes)
    contigs = [{"contig": f"c{number}"} for number in range(chance.randint(1, 2))]
    rows = [s | lane | c for s in samples for lane in lanes for c in contigs if s["sample"] == lane["sample"]]
    return {"samples": {"values": samples}, "lanes": {"values": lanes}, "contigs": {"values": contigs}}, rows


def name_of(step, each, row):
    return "/".join([step, *(row[column] for column in each)])


@pytest.mark.parametrize("first", range(0, 1200, 600))
def test_references_match_as_a_brute_force_model_does(first, tmp_path):
    compared = 0
    for seed in range(first, first + 600):
        chance = random.Random(seed)
        tables, rows = random_study(chance)
        up, down = (chance.sample(COLUMNS, chance.randint(0, 3)) for _ in range(2))
        up_when, down_when = (chance.choice([None, *WHENS]) for _ in range(2))
        released = chance.sample(down, chance.randint(0, len(down))) if chance.random() < 0.4 else []
        chosen = [c for c in chance.sample(up, min(len(up), chance.randint(0, 1))) if c not in released]
        conditions = {column: chance.choice(rows)[column] for column in chosen}
        inside = [
            "*",
            *(f"{column}=*" for column in released),
            *(f"{c}='{v}'" for c, v in conditions.items()),
        ]
        steps = {
            "up": {"each": up, "when": up_when or "", "out": {"o": "o"}, "run": "x"},
            "down": {
                "each": down,
                "when": down_when or "",
                "run": f"x ${{{{ up.o[{', '.join(inside)}]? }}}}",
            },
        }
        steps = {name: {key: value for key, value in step.items() if value} for name, step in steps.items()}
        (tmp_path / "p.yaml").write_text(json.dumps({"tables": tables, "steps": steps}))

        up_rows, down_rows = (list(filter(WHENS[when], rows)) for when in (up_when, down_when))
        up_tasks, expected = {name_of("up", up, row) for row in up_rows}, {}
        for own in down_rows:
            if released or conditions:
                wanted = {column: own[column] for column in down if column not in released} | conditions
                agreeing = [row for row in up_rows if wanted.items() <= row.items()]
            else:
                agreeing = [row for row in down_rows if all(row[column] == own[column] for column in down)]
            expected[name_of("down", down, own)] = {name_of("up", up, row) for row in agreeing} & up_tasks
        try:
            plan = workflow.load(tmp_path / "p.yaml").frontend()
        except workflow.PipelineError as error:
            assert "can never hold" in str(error) and set() in expected.values(), seed
            continue
        order = [task.name for task in plan.steps["up"].tasks.values()]
        assert set(order) == up_tasks, seed
        found = {
            t.name: [item.task.name for item in t.values[0].items] for t in plan.steps["down"].tasks.values()
        }
        assert found == {task: sorted(names, key=order.index) for task, names in expected.items()}, seed
        compared += any(expected.values())
    assert compared > 400


SHEET = "patient,sample,status,lane,fastq_1,fastq_2\np,n,0,1,a.fq,a.fq\np,t,1,1,a.fq,\np,t,1,2,a.fq,a.fq\n"
EXTRA = """
params:
  ks: {type: list, default: 21 31}
  extra: {optional: true}
tables:
  lanes: {file: sheet.csv, paths: [fastq_1, fastq_2], number: {run: [sample]}, rename: {donor: patient}}
  notes: {values: [{sample: n, note: x}], partial: true}
  sweep: {values: {k: "${{ params.ks }}", mode: [a, b]}}
  found: {glob: {one: "{name}.fq", two: "{name}.fq"}}
  parts: {glob: "${{ a.folder }}/{part}.txt"}
steps:
  a:
    each: [sample, k]
    when: k > 1 and not params.extra
    cpus: ${{ k }}
    in: {reads: "${{ fastq_1[*] }}"}
    with: {note: "${{ note or 'x' }}", list: [1, "${{ mode[*] }}"], map: {x: "${{ task.cpus }}"}}
    env: {A: "${{ with.note }}/${{ name }}"}
    out: {folder: parts/, text: {path: "${{ sample }}.txt", optional: true}}
    run: echo $((${{ k }})) ${{ in.reads | flag('-i') }} ${{ one | lines }} "${{ run[*] | join(',') }}"
  b:
    each: [donor, k]
    after: [a]
    run: cat ${{ a.folder[*, status='1'] }} ${{ a.sample[*] }} ${{ a.text[status='0']? }} ${{ path[*] }}
"""
PIECES = [
    "",
    "[*]",
    "?",
    " or ",
    "|",
    "${{",
    "}}",
    "[",
    "]",
    "{",
    "}",
    ":",
    "'",
    '"',
    "*",
    ".",
    "/",
    "-",
    "\n",
    "~",
    "none",
]


def mutated(text, chance):
    tokens = re.findall(r"\w+|\W", text)
    words = [token for token in tokens if token.isidentifier()]
    for _ in range(chance.randint(1, 3)):
        if chance.random() < 0.15:
            lines = "".join(tokens).splitlines(keepends=True)
            lines[chance.randrange(len(lines))] = chance.choice(["", *lines])
            tokens = re.findall(r"\w+|\W", "".join(lines))
        else:
            place = chance.choice(
                [n for n, token in enumerate(tokens) if token.isalnum() or chance.random() < 0.05]
            )
            tokens[place] = (
                chance.choice(words) if chance.random() < 0.75 else tokens[place] + chance.choice(PIECES)
            )
    return "".join(tokens)


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["features", "variants/pipeline", "variants/steps/call", "rnaseq/pipeline", "lib/qc"]
)
def test_no_mutated_pipeline_or_sheet_gives_a_traceback(project, name):
    shutil.copytree(REPOSITORY / "pipelines", project.root, dirs_exist_ok=True)
    for file in project.root.rglob("*.yaml"):
        file.write_text(re.sub(r" *tools: .*\n", "", file.read_text()))
    for empty in ("a.fq", "b.fastq"):
        project.write(empty, "")
    main, params = project.root / "features.yaml", {}
    main.write_text(textwrap.dedent(EXTRA))
    if name != "features":
        main = project.root / ("variants" if "variants" in name else "rnaseq") / "pipeline.yaml"
        sheet = project.write("s.csv", "patient,status,sample,lane,fastq_1\np,0,n,1,a.fq\np,1,t,1,b.fastq\n")
        params = {"sheet": sheet, "genome": sheet} | ({} if "variants" in name else {"genes": sheet})
    path, accepted = project.root / f"{name}.yaml", []
    text = path.read_text()
    for seed in itertools.chain([None], range(800 if name == "features" else 60)):
        chance = random.Random(seed)
        is_sheet = name == "features" and chance.random() < 0.2
        project.write("sheet.csv", mutated(SHEET, chance) if is_sheet and seed is not None else SHEET)
        path.write_text(text if is_sheet or seed is None else mutated(text, chance))
        try:
            workflow.plan(workflow.load(main, params), results=project.root / "results")
            accepted.append(seed)
        except workflow.PipelineError as error:
            assert seed is not None and str(error)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{path.read_text()}")
            raise
    assert len(accepted) > 5
