"""Finding a site's limit on jobs from its refusals."""

import pytest

from schedulers.backends.commands import Closed, Full, UserFull
from schedulers.cluster.admission import Admission


def fill(admission, live, limit, now):
    """Offer jobs until the admission says to stop. Returns how many are live, and how many offers were refused."""
    refused = 0
    while (size := admission.room(live, 1000, now)) > 0:
        if live + size <= limit:
            live += size
            admission.accepted(live)
        else:
            refused += 1
            admission.refused(UserFull("limit"), live, size, now)
    return live, refused


@pytest.mark.parametrize("limit", [1, 5, 100, 999, 2500])
def test_the_limit_is_found_by_halving_and_then_kept_to(limit):
    admission = Admission()
    live, refused = fill(admission, 0, limit, 0)
    assert live == limit and refused <= 11
    assert fill(admission, limit // 2, limit, 0.5) == (limit, 0)


def test_a_limit_that_rises_or_falls_is_followed():
    admission = Admission()
    fill(admission, 0, 5, 0)
    assert fill(admission, 5, 50, 0.5)[0] == 5
    assert fill(admission, 5, 50, 1)[0] == 50
    assert fill(admission, 0, 7, 1.5)[0] == 7


@pytest.mark.parametrize(("floor", "tries"), [(0, [0, 1, 3, 7, 15, 31, 61, 91]), (40, [0, 40, 80])])
@pytest.mark.parametrize("error", [Full("full"), Closed("closed")])
def test_a_site_that_takes_nothing_is_asked_ever_less_often(error, floor, tries):
    admission, asked = Admission(floor), []
    for now in range(100):
        if admission.room(0, 1, now):
            asked.append(now)
            admission.refused(error, 0, 1, now)
    assert asked == tries


@pytest.mark.parametrize(
    ("error", "user_has_jobs", "gives_up_at"),
    [
        (UserFull(""), False, 10),
        (Full(""), False, 3600),
        (UserFull(""), True, None),
        (Closed(""), False, None),
    ],
)
def test_it_gives_up_only_where_no_job_of_the_users_could_make_room(error, user_has_jobs, gives_up_at):
    admission = Admission()
    admission.refused(error, 0, 1, 0)
    assert (
        next((now for now in range(0, 9000, 10) if admission.is_hopeless(user_has_jobs, now)), None)
        == gives_up_at
    )
