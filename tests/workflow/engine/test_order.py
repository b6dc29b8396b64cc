"""Which task starts first."""


def started(project):
    path = project.scratch / "order"
    names = path.read_text().split()
    path.unlink()
    return names


def test_the_longest_remaining_path_starts_first_by_recorded_durations(project):
    project.pipeline("""
        defaults: {always: true}
        steps:
          short: {run: 'echo short >> "$SCRATCH/order"'}
          long: {run: 'echo long >> "$SCRATCH/order"; sleep 2'}
    """)
    project.run("-j", "1")
    assert started(project) == ["short", "long"]
    project.run("-j", "1")
    assert started(project) == ["long", "short"]


def test_a_wide_task_is_not_overtaken_by_narrow_ones(project):
    project.pipeline("""
        tables: {t: {values: {n: [1, 2, 3, 4]}}}
        steps:
          first: {run: 'echo first >> "$SCRATCH/order"; sleep 0.3'}
          wide: {cpus: 2, run: 'echo wide >> "$SCRATCH/order"'}
          narrow: {each: [n], run: 'echo narrow >> "$SCRATCH/order"'}
    """)
    project.run("-j", "2")
    assert started(project) == ["first", "wide", *["narrow"] * 4]
