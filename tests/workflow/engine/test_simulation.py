"""Random histories, held to the oracles of `simulation.project`."""

import pytest

from simulation import Violation, play
from workflow.reuse import decision

# For each objection, a seed whose history goes wrong without it.
NOTICED_BY = {
    "_always": 18,
    "_forced": 0,
    "_damaged": 14,
    "_incomplete": 6,
    "_declared_changes": 129,
    "_undeclared_changes": 4,
    "_overtaken": 110,
    "_other_name": 8,
    "_unusable_table": 5,
}


@pytest.mark.parametrize("first", [0, *(pytest.param(one, marks=pytest.mark.full) for one in (50, 100, 150))])
def test_random_histories(first, tmp_path):
    for seed in range(first, first + 50):
        play(seed, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_histories_with_freezing(first, tmp_path):
    for seed in range(first, first + 50):
        play(seed, tmp_path, freezes=True)


@pytest.mark.full
@pytest.mark.parametrize("first", [0, 50])
def test_random_histories_in_which_tasks_start_early(first, tmp_path):
    for seed in range(first, first + 50):
        play(seed, tmp_path, freezes=seed % 3 == 0, hurries=True)


def test_the_oracles_notice_an_engine_that_forgets_what_is_frozen(tmp_path, monkeypatch):
    monkeypatch.setattr("workflow.state.journal.read_frozen", lambda _: {})
    with pytest.raises(Violation, match="frozen"):
        for seed in range(10):
            play(seed, tmp_path, freezes=True)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(200, 5200, 500))
def test_thousands_more(first, tmp_path):
    for seed in range(first, first + 500):
        play(seed, tmp_path, freezes=seed % 3 == 0, hurries=seed % 4 == 0)


@pytest.mark.full
@pytest.mark.parametrize("objection", decision.OBJECTIONS, ids=lambda objection: objection.__name__)
def test_the_oracles_notice_an_objection_that_is_taken_out(objection, tmp_path, monkeypatch):
    others = tuple(other for other in decision.OBJECTIONS if other is not objection)

    def notices(seed):
        with monkeypatch.context() as patch:
            patch.setattr(decision, "OBJECTIONS", others)
            try:
                play(seed, tmp_path)
            except Exception as error:
                return isinstance(error, Violation)
        return False

    # A change to the engine can change where a seed leads. Another is then found, and should be pinned.
    seed = next(filter(notices, [NOTICED_BY.get(objection.__name__, 0), *range(2000)]), None)
    assert seed is not None
    print(f"seed {seed} notices")
    play(seed, tmp_path)
