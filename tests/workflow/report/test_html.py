"""`wf report --html`, as a browser shows it.

To time a large one: PYTHONPATH=tests python tests/workflow/report/test_html.py FOLDER 100000, then `wf report` in FOLDER.
"""

import csv
import heapq
import random
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import workflow
from harness import eventually, lacking, need_tools
from schedulers.counts import TaskCounter
from steps.attempt import Usage
from steps.files import read_state
from steps.live import LiveValues
from workflow.engine.graph import JudgeTask, TaskGraph
from workflow.model.manifest import Describer, fingerprint
from workflow.model.records import Grant, Result
from workflow.model.targets import Targets
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.status import Report, StepReport, write_status


@pytest.fixture(scope="module")
def browser():
    need_tools("chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        lacking("playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def browse(browser):
    """Opens a page, which must load nothing else and raise no error."""
    context, faults = browser.new_context(offline=True), []

    def browse(file):
        page = context.new_page()
        page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        return page

    yield browse
    context.close()
    assert not faults


def linked_files(page):
    urls = page.eval_on_selector_all("main a:not([href^='#'])", "links => links.map(link => link.href)")
    return {Path(unquote(urlsplit(url).path)) for url in urls}


def row_with(page, section, text):
    return " ".join(page.locator(f"#{section} tr", has_text=text).first.inner_text().split())


STUDY = """
name: study
params:
  depth: {type: int, default: 3, help: Least depth}
  label: plain
tables:
  samples: {values: {sample: [a, b, bad]}}
steps:
  align:
    each: [sample]
    memory: 1G
    out: {bam: x.bam, sam: {path: y.sam, temp: true}}
    run: |
      echo "reads+=21" >> $WF_STATUS
      echo "rate=0.9" >> $WF_STATUS
      seq 40 | sed 's/^/line /'
      test ${{ sample }} != bad
      echo ${{ params.depth }} ${{ params.label }} | tee ${{ out.sam }} > ${{ out.bam }}
  call:
    each: [sample]
    kind: non-parallel
    out: {vcf: x.vcf}
    run: cat ${{ align.bam }} ${{ align.sam }} > ${{ out.vcf }}
"""


def test_the_page_tells_what_ran_and_what_failed(project, browse):
    project.pipeline(STUDY)
    project.run("--set", "label=https://ann:hunter2@example.invalid/x?sig=hunter3", status=1)
    before = {path: path.stat().st_mtime_ns for path in (project.root / "results").rglob("*")}
    (project.root / "to send").mkdir()
    project.wf("report", "--html", "to send/r.html")
    assert before == {path: path.stat().st_mtime_ns for path in (project.root / "results").rglob("*")}
    page = browse(project.root / "to send/r.html")

    assert page.title() == "study: failed"
    assert page.locator(".step text").all_text_contents() == [
        "align",
        "2 ran, 1 failed",
        "call",
        "2 ran, 1 blocked",
    ]
    assert page.locator(".edge").all_text_contents() == ["align → call"]
    failures = page.inner_text("#failures")
    assert "align/bad" in failures and "exit status 1" in failures
    assert "line 40" in failures and "line 20" not in failures
    assert page.locator(".lanes b").all_inner_texts() == ["pool", "single"]
    assert (page.locator(".lanes rect").count(), page.locator(".lanes rect.failed").count()) == (5, 1)
    assert "cpus: 1" in row_with(page, "resources", "align")
    assert 'params.depth "3"' in row_with(page, "results", "align")
    assert "reads 42" in row_with(page, "results", "align")
    assert "reads=21, rate=0.9" in row_with(page, "tasks", "align/a")
    assert row_with(page, "params", "depth") == "depth 3 Least depth pipeline.yaml, read for this report"
    assert row_with(page, "params", "label") == "label https://example.invalid/x --set"
    assert "hunter" not in page.content()
    assert page.locator(".notice").count() == 0
    links = linked_files(page)
    assert project.root / "results/call/a/x.vcf" in links
    assert [link for link in links if not link.exists()] == []


def test_it_says_less_of_a_pipeline_that_has_changed_or_gone(project, browse):
    project.pipeline(STUDY)
    project.run("call/a")
    project.run("call/b")
    project.edit("pipeline.yaml", "default: 3", "default: 7")
    project.edit("pipeline.yaml", "[a, b, bad]", "[a]")
    project.wf("report")
    page = browse(project.root / "report.html")
    assert page.locator(".cut").count() == 2
    assert "outdated" in (row := row_with(page, "tasks", "align/a")) and 'changed from "3" to "7"' in row
    assert "no longer has this task" in row_with(page, "tasks", "call/b")
    assert 'params.depth "3"' in row_with(page, "results", "align")

    (project.root / "pipeline.yaml").unlink()
    assert "no longer loads" in project.wf("report").err
    page = browse(project.root / "report.html")
    assert "no longer loads" in page.inner_text(".notice")
    assert (page.locator(".step").count(), page.locator(".edge").count()) == (2, 0)
    assert page.inner_text("output") == "1 to 4 of 4"


def test_a_run_in_progress_shows_its_live_values(project, browse):
    project.pipeline("""
        steps:
          fit:
            run: |
              printf 'loss=0.25\\nprogress=0.5\\n' >> $WF_STATUS
              until test -e $SCRATCH/go; do sleep 0.1; done
    """)
    run = project.start("run", "pipeline.yaml")
    status = project.root / "results/.wf/status.json"
    eventually(lambda: status.exists() and "loss" in status.read_text())
    project.wf("report")
    (project.scratch / "go").touch()
    project.finish(run)
    page = browse(project.root / "report.html")
    assert page.title() == "pipeline: running"
    assert "unfinished progress=50%, loss=0.25" in row_with(page, "tasks", "fit")


def test_names_stay_text_in_the_report_the_graph_the_terminal_and_the_exported_table(project, browse):
    markup = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
    project.write("samples.csv", f"sample\n<script>\n=1+1\n{markup}\n[red]x\n")
    project.pipeline(f"""
        description: {markup}
        params:
          note: {{default: "{markup}", help: "{markup}"}}
        tables:
          samples: {{file: samples.csv}}
        steps:
          greet:
            description: "{markup} \\e[2J"
            each: [sample]
            out: {{text: "<b>#?.txt"}}
            run: |
              echo "who="${{{{ sample }}}} >> $WF_STATUS
              echo ${{{{ sample }}}} ${{{{ params.note }}}} | tee ${{{{ out.text }}}}
              printf '\\033]0;title\\a'
              test ${{{{ sample }}}} != '[red]x'
    """)
    terminal = project.run(status=1).err + project.wf("status").out
    assert "greet/%3Cscript%3E" in terminal and "greet/=1+1" in terminal
    assert f"[red]x {markup}" in terminal and "\x1b" not in terminal

    page = browse(project.write("graph.svg", project.wf("graph", "pipeline.yaml").out))
    assert page.locator("script, img, parsererror").count() == 0
    assert page.locator(".step title").text_content().startswith(markup)

    project.wf("report")
    page = browse(project.root / "report.html")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.inner_text("header p") == markup and markup in page.inner_text("#failures pre")
    samples = {"<script>", "=1+1", markup, "[red]x"}
    assert set(page.locator("#tasks td:first-child").all_inner_texts()) == {f"greet/{one}" for one in samples}
    links = linked_files(page)
    assert project.root / "results/greet/%3Cscript%3E/<b>#?.txt" in links
    assert all(link.exists() for link in links)
    with page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["key"] for row in rows} == samples - {"=1+1"} | {"'=1+1"}
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "-", "@"))]


def test_each_result_keeps_the_versions_that_its_tools_stated_when_it_was_made(project, browse):
    scripts = {
        "plain": "cat; echo plain 1.2.3; touch litter",
        "grumpy": "test $1 && echo 'unrecognized command' || echo 'Version: 0.7.17' >&2; exit 1",
        "silent": "echo 'cannot load libz.so.1.2'; exit 127",
        "stuck": "sleep 600",
        "unlisted": "touch $SCRATCH/asked; echo unlisted 9.9",
    }
    for name, script in scripts.items():
        project.write(f"bin/{name}", f'#!/bin/sh\n[ "$1" != work ] || exit 0\n{script}\n').chmod(0o755)
    project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
    project.pipeline(f"""
        tables: {{t: {{values: {{n: [a, b]}}}}}}
        steps:
          one:
            each: [n]
            tools: [plain, grumpy, silent, stuck]
            run: for tool in {" ".join(scripts)}; do $tool work; done
    """)
    project.run()
    project.edit("bin/plain", "1.2.3", "2.0")
    project.run("one/b")
    project.wf("report")
    rows = [
        row.split("\t") for row in browse(project.root / "report.html").locator("#tools tr").all_inner_texts()
    ]
    assert [
        (name, version.partition(": its")[0], steps)
        for name, version, _, steps in rows[1:]
        if name in scripts
    ] == [
        ("grumpy", "Version: 0.7.17", "one"),
        ("plain", "plain 1.2.3", "one (one/a)"),
        ("plain", "plain 2.0", "one (one/b)"),
        ("silent", "not known", "one"),
        ("stuck", "not known", "one"),
        ("unlisted", "not known", "one"),
    ]
    assert not (project.scratch / "asked").exists() and not (project.root / "litter").exists()


def test_it_overwrites_nothing_but_a_report(project):
    assert "no run is recorded" in project.wf("report", status=2).err
    text = project.pipeline("steps: {one: {run: 'true'}}").read_text()
    project.run()
    assert "is not a report of wf" in project.wf("report", "--html", "pipeline.yaml", status=2).err
    assert (project.root / "pipeline.yaml").read_text() == text
    assert "is a folder" in project.wf("report", "--html", "results", status=2).err
    assert "there is no folder" in project.wf("report", "--html", "no/r.html", status=2).err


LARGE = """
tables:
  samples: {file: samples.csv}
steps:
  align:
    each: [sample]
    out: {o: o.bam}
    run: echo ${{ sample }} > ${{ out.o }}
  call:
    each: [sample]
    out: {o: o.vcf}
    run: cat ${{ align.o }} > ${{ out.o }}
"""


def invent_run(folder, tasks):
    """The journal that a cluster with 200 slots would have left. Nothing runs."""
    layout, chance, slots = Layout(folder / "results"), random.Random(1), [1.8e9] * 200
    Path(layout.own).mkdir(parents=True)
    (folder / "pipeline.yaml").write_text(LARGE)
    (folder / "samples.csv").write_text("sample\n" + "".join(f"s{n}\n" for n in range(tasks // 2)))
    pipeline = workflow.load(folder / "pipeline.yaml")
    journal, describer = Journal(layout), Describer(str(folder), str)
    journal.open(pipeline.name)
    graph = TaskGraph(pipeline.frontend(), Targets(()), TaskCounter())
    while isinstance(action := graph.next_action(), JudgeTask):
        task, wall = action.task, chance.uniform(20, 200)
        began = heapq.heapreplace(slots, slots[0] + wall)
        manifest, paths = describer.manifest(task), task.output_paths()
        place = Path(layout.current(task.name))
        place.mkdir(parents=True)
        (place / paths["o"]).write_text(task.name)
        result = Result(
            task.name,
            f"1-abcdef/{len(journal.results)}",
            fingerprint(manifest),
            manifest,
            paths,
            {paths["o"]: read_state(str(place / paths["o"]))},
            {"o": [paths["o"]]},
            usage=Usage(wall, wall * chance.uniform(1.5, 2), chance.uniform(900, 3000)),
            host=f"node{chance.randrange(50)}",
            live=LiveValues(counters={"reads": 1000}),
            grant=Grant("cluster", began, 8, 16384, 3600, 0),
        )
        journal.record(result)
        graph.reusable(task, result, set())
    journal.close()
    steps = {name: StepReport("cluster", done=tasks // 2, tasks=tasks // 2) for name in pipeline.steps}
    report = Report("succeeded", steps, {"done": tasks}, pipeline=pipeline.name, seconds=max(slots) - 1.8e9)
    write_status(layout, report, pipeline.frontend().invocation(layout.results))


def test_many_tasks_make_few_elements(project, browse):
    invent_run(project.root, 6000)
    project.wf("report")
    page = browse(project.root / "report.html")
    assert page.locator("*").count() < 1000
    assert (project.root / "report.html").stat().st_size < 6000 * 150 + 50_000
    assert page.locator(".notice").count() == 0
    assert "0 to 200" in page.inner_text("#timeline").replace("\xa0", " ")
    assert "3,000,000" in page.inner_text("#results")
    assert page.locator("#resources code").all_inner_texts() == ["cpus: 2, memory: 4G, time: 5m"] * 2

    page.click("#next")
    assert page.inner_text("output") == "26 to 50 of 6,000"
    page.fill("input", "s2999 call")
    assert page.locator("#tasks td:first-child").all_inner_texts() == ["call/s2999"]
    page.fill("input", "")
    page.click("#tasks th >> text=Memory")
    results = Journal(Layout(project.root / "results")).results.values()
    most = max(round(result.usage.peak_mb, 1) for result in results)
    largest = {result.task for result in results if round(result.usage.peak_mb, 1) == most}
    assert page.locator("#tasks td").first.inner_text() in largest


@pytest.mark.parametrize("tasks", [12_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_large_table_is_packed_and_still_works(project, browse, tasks):
    invent_run(project.root, tasks)
    project.wf("report")
    assert (project.root / "report.html").stat().st_size < 50 * tasks + 50_000
    page = browse(project.root / "report.html")
    page.wait_for_selector("#tasks td")
    assert page.inner_text("output") == f"1 to 25 of {tasks:,}"
    page.fill("input", f"s{tasks // 2 - 1} call")
    assert page.locator("#tasks td:first-child").all_inner_texts() == [f"call/s{tasks // 2 - 1}"]


if __name__ == "__main__":
    invent_run(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
