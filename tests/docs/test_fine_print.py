"""Rules that language.md states in a sentence, with no example of their own."""

import re

from harness import REPOSITORY


def test_absent_values_and_filters(project):
    project.pipeline(r"""
        params:
          empty: ""
          unset: {optional: true}
          list: [a, b]
          int: {type: int, default: 010}
          float: {type: float, default: 1.10}
          bool: {type: bool, default: off}
          text: null
        steps:
          show:
            env:
              NOTHING: ${{ params.unset? }}
            out: {words: words}
            run: |
              show() { printf '[%s]' "$@" end; echo; }
              {
                show ${{ params.empty }} ${{ params.empty? }} ${{ params.empty or 'other' }}
                show ${{ none }} "${{ params.unset? }}" x${{ params.unset? }} ${NOTHING-unset} ${{ task.memory_mb? }}
                show ${{ params.int }} ${{ params.float }} ${{ params.bool }} ${{ params.text }} ${{ '${{' }}
                show ${{ params.list | join(',') | flag('-U') }} ${{ params.unset? | join(',') | flag('-U') }}
                wc -c < ${{ params.unset? | lines }}
              } > words
    """)
    project.run()
    assert project.result("show/words").splitlines() == [
        "[][other][end]",
        "[][x][unset][end]",
        "[10][1.10][false][null][${{][end]",
        "[-U][a,b][end]",
        "0",
    ]


def test_partial_tables_give_way_and_allow_spare_rows(project):
    project.pipeline("""
        tables:
          notes:
            values: [{sample: b, note: redo}]
            partial: true
          samples:
            values: [{sample: a, genome: fly}, {sample: b, genome: worm}]
            partial: true
          genomes:
            values: [{genome: fly, size: 1}, {genome: yeast, size: 2}, {genome: worm, size: 3}]
        steps:
          row:
            each: [sample]
            out: {text: text}
            run: echo ${{ size }} ${{ note or 'fine' }} > text
    """)
    project.run()
    assert [project.result(f"row/{sample}/text") for sample in "ab"] == ["1 fine\n", "3 redo\n"]
    project.edit("pipeline.yaml", "b, genome: worm", "b, genome: toad")
    assert "toad" in project.errors()


def test_truth_and_the_folders_of_outputs(project):
    project.pipeline("""
        tables:
          flags: {values: {flag: [TRUE, yes, 1, No, 0]}}
        steps:
          kept:
            each: [flag]
            when: flag == true
            out: {file: above/file, folder: beside/folder/}
            run: touch ${{ out.file }}; mkdir ${{ out.folder }}
    """)
    project.run()
    assert {path.name for path in (project.root / "results/kept").iterdir()} == {"TRUE", "yes", "1"}


def test_names_of_results(project):
    project.pipeline("""
        tables:
          keys: {values: {key: [a b/c, .x, "é_.+,=@-", LONG]}}
        steps:
          name:
            each: [key]
            when: key != 'LONG'
            out: {file: "${{ key }}.txt"}
            run: touch ${{ out.file }}
          long:
            each: [key]
            when: key == 'LONG'
            out: {file: file}
            run: touch file
    """)
    project.edit("pipeline.yaml", "LONG", "x" * 201)
    project.run()
    for path in ("a%20b%2Fc/a b%2Fc.txt", "%2Ex/.x.txt", "é_.+,=@-/é_.+,=@-.txt"):
        assert project.has(f"name/{path}")
    (long,) = (project.root / "results/long").iterdir()
    assert re.fullmatch(r"x+~[0-9a-f]+", long.name)


def test_the_quoting_table_tells_code_from_data(project):
    page = (REPOSITORY / "docs/reference/language.md").read_text()
    table = page.partition("| Runs the value as code |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)`", table, re.M)
    assert rows
    lines = [
        f"      echo | {command} > {kind}{number} || true\n"
        for number, row in enumerate(rows)
        for kind, command in zip(("code", "data"), row, strict=True)
    ]
    value = 'a" "b'
    project.pipeline(
        f"tables: {{t: {{values: {{x: ['{value}']}}}}}}\nsteps:\n  s:\n    run: |\n{''.join(lines)}"
    )
    project.run()
    for number in range(len(rows)):
        assert project.result(f"s/data{number}") == f"{value}\n"
        assert project.result(f"s/code{number}") in ("a b\n", "ab\n")
