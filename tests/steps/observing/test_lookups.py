"""The patterns that a script's globs could have tried in a folder."""

import pytest

from steps.observing.lookups import patterns_for, patterns_in


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat /db/*.fa /db/*.fa.gz /other/*.bed", ["*.fa", "*.fa.gz"]),
        ("cat /db/*/x.fa", ["*"]),
        ('cat "$DIR"/chr?.fa', ["chr?.fa"]),
        ("cd /db; cat *.bed", ["*.bed"]),
        ("cat /db/{a,b}_*.fq", ["*_*.fq"]),
        ("x=$(ls $(dirname /db/g.fa)/*.bed)", ["*.bed"]),
        ("_wf0=('/db/g[1].fa')\ncp ${_wf0+\"$_wf0\"}.* .", ["g[[]1].fa.*"]),
        ("_wf0=('S1')\ncat /db/\"${_wf0-}\"_*.fq", ["S1_*.fq"]),
        ("shopt -s extglob; cat /db/!(x).fa", ["*", ".*"]),
        ("cat /other/*", []),
    ],
)
def test_patterns(script, expected):
    assert list(patterns_for("/db", patterns_in(script))) == expected
