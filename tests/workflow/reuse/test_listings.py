"""Finding a pattern's matches among many names without trying each."""

from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from workflow.reuse.surroundings import _starting_as


@given(st.text("ab.*?[]!é", max_size=6), st.lists(st.text("ab.[]é", min_size=1, max_size=4), max_size=30))
def test_no_match_is_passed_over(pattern, names):
    assert {one for one in names if fnmatchcase(one, pattern)} <= {*_starting_as(pattern, sorted(names))}


def test_the_others_are():
    names = ["s1.fq", "s1.fq.fai", "s10.fq", "s2.fq"]
    assert list(_starting_as("s1.*", names)) == names[:2]
    assert list(_starting_as("*0.f?", names)) == ["s10.fq"]
