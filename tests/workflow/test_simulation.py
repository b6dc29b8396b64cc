"""Each seed ends with the results of a clean run, and no task that was committed runs twice."""

import shutil

import pytest

from simulation import World


def play(seeds, tmp_path):
    for seed in seeds:
        folder = tmp_path / str(seed)
        folder.mkdir()
        with pytest.MonkeyPatch.context() as monkeypatch:
            try:
                World(seed, folder, monkeypatch).play()
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
        shutil.rmtree(folder)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_pipelines_failures_crashes_and_edits(first, tmp_path):
    play(range(first, first + 50), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(200, 3000, 400))
def test_thousands_more(first, tmp_path):
    play(range(first, first + 400), tmp_path)
