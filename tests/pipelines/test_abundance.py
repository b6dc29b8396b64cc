"""The EM of pipelines/abundance, against a case worked by hand and against kallisto."""

import importlib.util

import pytest

from harness import REPOSITORY, need_data, need_tools

np = pytest.importorskip("numpy")
FOLDER = REPOSITORY / "pipelines" / "abundance"
LENGTHS = "target_id\teff_length\nx\t100\ny\t100\n"
CLASSES = {"a.tsv": "30\tx\n", "b.tsv": "10\ty\n", "c.tsv": "60\tx\ty\n", "empty.tsv": ""}


def test_the_first_rounds_are_those_worked_by_hand(project):
    spec = importlib.util.spec_from_file_location("em", FOLDER / "em.py")
    spec.loader.exec_module(em := importlib.util.module_from_spec(spec))
    fit = em.Abundance(project.write("lengths.tsv", LENGTHS), project.root / "out.tsv", 1e-9)
    partitions = [fit.load(project.write(name, text)) for name, text in CLASSES.items()]
    state, shares = fit.initialize(), []
    for _ in range(4):
        shares.append(state[0] / state.sum())
        state = fit.update(state, sum(fit.map(data, state) for data in partitions))
    assert shares == pytest.approx([0.5, 0.6, 0.66, 0.696])


def test_they_go_on_to_three_quarters(project):
    for name, text in {**CLASSES, "lengths.tsv": LENGTHS}.items():
        project.write(name, text)
    project.pipeline(f"""
        tables:
          parts: {{glob: "{{part}}.tsv"}}
        steps:
          em:
            when: part != 'lengths'
            iterate: {FOLDER}/em.py:Abundance
            partitions: ${{{{ path[*] }}}}
            cpus: 2
            in: {{lengths: lengths.tsv}}
            with: {{tolerance: 1e-9}}
            out: {{table: t}}
    """)
    project.run()
    assert project.result("em/t").splitlines()[1:] == ["x\t75.0000\t750000.0000", "y\t25.0000\t250000.0000"]


def test_it_agrees_with_kallisto_on_every_sample(project):
    data = need_data("rna")
    need_tools("kallisto")
    sheet, transcripts = data / "samples.tsv", data / "ref/transcripts.fa"
    command = ["run", FOLDER / "pipeline.yaml", f"--set=sheet={sheet}", f"--set=transcripts={transcripts}"]
    project.wf(*command)
    ours, theirs = (
        np.loadtxt(path, dtype=str)
        for path in (project.root / "results/counts/counts.tsv", data / "expected/kallisto_counts.tsv")
    )
    assert ([*ours[0]], [*ours[:, 0]]) == ([*theirs[0]], [*theirs[:, 0]])
    for one, other in zip(ours[1:, 1:].T.astype(float), theirs[1:, 1:].T.astype(float), strict=True):
        assert np.corrcoef(one, other)[0, 1] >= 0.9999
        assert one.sum() == pytest.approx(other.sum(), abs=0.5)
    assert project.wf(*command, "--json", "--set=workers=1").submitted == {}
