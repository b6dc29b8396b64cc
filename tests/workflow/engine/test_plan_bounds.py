"""Short histories that once broke an oracle of the simulation. Every `run` below is held to both."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from simulation.design import BY_CHUNK, BY_SAMPLE, ONCE, Design, Leanings, Script, Step, mixed, put
from simulation.history import Site
from simulation.lanes import Fuse
from simulation.project import Project, Trouble

HANG_UP = Trouble(signal="detach", haste=1.0)


def step(*traits, each=ONCE, **keys):
    return Step(Script(mixed(traits, each, keys), 0, traits), each, **keys)


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """Gives projects with these steps, in each of which jobs end in another order."""
    fuse = Fuse(monkeypatch)

    def projects(count, /, has_cluster=False, has_store=False, **steps):
        for seed in range(count):
            chance, folder = random.Random(seed), tmp_path / str(seed)
            folder.mkdir()
            design = Design(chance, Leanings(chance))
            design.steps = {name: replace(one) for name, one in steps.items()}
            yield Project(Site(chance, folder, fuse, print, has_store), "project", design, has_cluster)

    return projects


def edit(project, *names, version=1):
    for name in names:
        project.design.steps[name].script = replace(project.design.steps[name].script, version=version)
    project.write()


def fill_store(project):
    Project(project.site, "neighbour", project.design, has_cluster=False).run()


def test_a_task_is_not_sure_to_run_if_its_row_is_written_again(staged):
    split = step("varies", each=BY_SAMPLE, is_temp=True)
    for project in staged(4, split=split, call=step(each=BY_CHUNK, needs=["split"])):
        project.run()
        edit(project, "call")
        project.run()


def test_a_generator_whose_inputs_are_not_known_yet_may_come_from_the_store(staged):
    index = step(needs=["fetch"], is_generator=True)
    (project,) = staged(1, has_store=True, fetch=step(), index=index)
    fill_store(project)
    assert project.run() == {"fetch"}


def test_a_temp_output_that_is_there_may_be_deleted_and_then_needed(staged):
    sort = step(needs=["align"], is_temp=True)
    (project,) = staged(1, align=step(is_temp=True), sort=sort, call=step(needs=["sort"]))
    project.run()
    project.run(targets=("align",), force=("align",))
    edit(project, "call")
    assert project.run() == {"align", "sort", "call"}


def test_a_task_that_has_run_may_run_again_and_need_a_temp_output(staged):
    steps = {
        "align": step(is_temp=True),
        "sort": step(needs=["align"], is_temp=True),
        "call": step(needs=["sort"], is_temp=True),
        "filter": step(needs=["call"]),
    }
    (project,) = staged(1, **steps)
    project.run()
    project.run(targets=("align",), force=("align",))
    edit(project, "filter")
    assert project.run(force=("sort",)) == {"align", "sort", "call", "filter"}


LOADED = {"load": step("effect", is_temp=True), "query": step(after=["load"]), "count": step(needs=["load"])}


def test_a_task_does_not_run_while_what_it_comes_after_is_remade(staged):
    for project in staged(8, **LOADED):
        project.run()
        edit(project, "count", "query")
        project.run()


@pytest.mark.parametrize("trouble", [Trouble(failures=1.0), Trouble(signal="cancel")])
def test_remaking_a_temp_output_in_vain_may_undo_what_its_task_did_elsewhere(staged, trouble):
    for project in staged(12, **LOADED):
        project.run()
        edit(project, "count")
        project.run(trouble)
        edit(project, "count", version=0)
        project.settle()


def test_a_copy_from_the_store_does_not_do_for_a_step_that_comes_after_it_later(staged):
    (project,) = staged(1, has_store=True, load=step("effect", is_generator=True), query=step())
    fill_store(project)
    assert project.run() == {"query"}
    project.design.steps["query"].after = ["load"]
    project.write()
    assert project.run() == {"load", "query"}


@pytest.mark.parametrize("each", [ONCE, BY_CHUNK])
def test_a_force_of_a_task_with_no_result_yet_rules_out_the_store(staged, each):
    index = step("hidden", each=each, is_generator=True)
    for project in staged(2, has_store=True, split=step(each=BY_SAMPLE), index=index):
        fill_store(project)
        project.run(force=("index",))
        shutil.rmtree(project.results / "index", ignore_errors=True)
        project.run()


def test_a_force_outlasts_a_clean_that_frees_its_task(staged):
    index = step("hidden", is_generator=True, when="params.on")
    (project,) = staged(1, has_store=True, other=step(), index=index)
    project.run()
    project.run(force=("index",))
    for is_on in ("no", "yes"):
        project.design.params["on"] = is_on
        project.write()
        project.clean(None)
    assert project.run() == {"index"}


def test_a_checkpoint_that_a_job_from_before_a_force_writes_again_is_not_used(staged):
    for project in staged(12, has_cluster=True, other=step(), fit=step("hidden", "checkpoint")):
        project.run(HANG_UP)
        # Its turn does not come in the run that forces it.
        project.design.steps["fit"].after = ["other"]
        project.write()
        project.run(HANG_UP, force=("fit", "other"))
        project.design.steps["fit"].after = []
        project.write()
        project.settle()


def test_a_second_force_with_targets_rules_out_the_jobs_of_the_first(staged):
    steps = {"split": step(each=BY_SAMPLE), "fit": step("hidden", each=BY_CHUNK)}
    for project in staged(6, has_cluster=True, **steps):
        project.run()
        project.run(HANG_UP, force=("fit",))
        project.run(targets=("fit",), force=("fit",))


def test_an_adopted_job_that_leaves_out_an_output_which_is_now_required_runs_again(staged):
    trim = step("varies", each=BY_SAMPLE, extra="optional")
    for project in staged(6, has_cluster=True, trim=trim, merge=step(needs=["trim"])):
        project.run(HANG_UP)
        project.design.steps["trim"].extra = "required"
        project.write()
        project.settle()


def test_an_adopted_job_that_runs_again_does_not_hold_back_a_temp_output_for_ever(staged):
    steps = {
        "align": step(is_temp=True),
        "call": step("reference", needs=["align"]),
        "sort": step(needs=["align"], is_temp=True),
        "merge": step(needs=["sort", "call"]),
    }
    for project in staged(6, has_cluster=True, **steps):
        project.run()
        project.run(targets=("align",), force=("align",))
        edit(project, "call")
        project.run(HANG_UP)
        put(project.site.reference, "1")
        project.write()
        project.settle()


def test_what_came_from_a_temp_output_that_then_differed_is_not_called_current(staged):
    steps = {"draw": step("varies", is_temp=True), "mean": step(needs=["draw"]), "plot": step(needs=["draw"])}
    for project in staged(24, **steps, **{f"other{n}": step(always=True) for n in range(8)}):
        project.run()
        edit(project, "plot")
        project.run(Trouble(signal="cancel", haste=0.1))


def test_a_clean_that_is_cut_short_leaves_nothing_untold_in_the_results(staged):
    for fuse, project in enumerate(staged(6, kept=step(), dropped=step())):
        project.run()
        del project.design.steps["dropped"]
        project.write()
        project.clean(fuse)
        project.run()


@pytest.mark.parametrize("cleans", [False, True])
def test_a_result_whose_record_is_damaged_and_whose_task_is_dropped_is_mentioned(staged, cleans):
    (project,) = staged(1, kept=step(), dropped=step())
    project.run()
    journal = Path(project.layout.journal)
    journal.write_text(journal.read_text().replace('"result","task":"dropped"', '"result","task":"droppe?"'))
    project.ledger.forget()
    del project.design.steps["dropped"]
    project.write()
    if cleans:
        project.clean(None)
    project.run()


def test_the_number_of_a_force_whose_line_is_damaged_is_not_given_out_again(staged):
    (project,) = staged(1, fit=step("hidden"))
    project.run(force=("fit",))
    journal = Path(project.layout.journal)
    journal.write_text(journal.read_text().replace('"forced"', '"force?"'))
    edit(project, "fit")
    project.run(force=("fit",))
    edit(project, "fit", version=0)
    assert project.run() == {"fit"}


@pytest.mark.xfail(strict=True, reason="what an unobserved task read is guessed only when it is recorded")
def test_a_file_that_changes_after_an_unobserved_job_has_read_it(staged):
    for project in staged(8, has_cluster=True, align=step("unobserved", "reference")):
        project.run(HANG_UP)
        put(project.site.reference, "1")
        project.write()
        project.settle()


def test_a_task_that_is_reused_once_a_temp_output_is_remade_is_not_called_outdated(project):
    project.pipeline("""
        steps:
          align: {out: {bam: {path: x.bam, temp: true}}, run: touch x.bam; echo 1 > depth}
          call:
            out: {text: t}
            run: cat $(dirname ${{ align.bam }})/depth > t
    """)
    project.run()
    project.write("results/align/depth", "22")
    assert project.run().json["results"].get("outdated", 0) == 0
