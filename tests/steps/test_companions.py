"""Which files belong with another, by their names."""

import pytest

from steps import companions
from steps.companions import is_companion, is_index
from steps.files import is_litter


@pytest.mark.parametrize(
    ("data", "indexes", "companions", "others"),
    [
        (
            "s.bam",
            "s.bam.bai s.bai s.bam.csi",
            "s.bam.md5 s.flagstat",
            "s.log s.bam.log s.err s.sorted.bam s_1.bai",
        ),
        (
            "P2.T.bam",
            "P2.T.bam.bai P2.T.bai",
            "",
            "P2.T_stats.txt P2.N.bam P2.N.bai P2.bai P2.T.Log.final.out",
        ),
        (
            "S1.vcf.gz",
            "S1.vcf.gz.tbi",
            "S1.vcf.gz.stats S1.bai",
            "S1.html S1.markdup_metrics.txt old/S1.vcf.gz.tbi",
        ),
        (
            "ref.fa",
            "ref.fa.fai ref.dict ref.fa.bwt.2bit.64 ref.rev.1.bt2 ref.fa.00.nhr",
            "ref.gtf",
            "ref.fa.out",
        ),
        ("g.1.ht2", "g.2.ht2", "", "g.log h.2.ht2"),
        ("cohort.bed", "", "cohort.bim cohort.fam", "cohort.log"),
        ("genome", "genome.1.ht2", "", "genome.log genome.d/x"),
    ],
)
def test_indexes_companions_and_other_files(data, indexes, companions, others):
    names = f"{indexes} {companions} {others}".split()
    assert [name for name in names if is_index(name, data)] == indexes.split()
    assert [name for name in names if is_companion(name, data)] == f"{indexes} {companions}".split()


def test_litter():
    litter = [
        "__pycache__/a.pyc",
        "a/.DS_Store",
        "._a.fq",
        "Thumbs.db",
        ".nfs00000000a1b2",
        ".a.py.swp",
        "~$a.xlsx",
    ]
    assert all(map(is_litter, litter))
    assert not any(map(is_litter, [".hidden", "a.pyc", "my__pycache__", ".nfs_notes", "a._b"]))


def test_names_that_share_a_stem_are_not_compared_all_against_all(monkeypatch):
    compared, real = [], companions.is_index
    monkeypatch.setattr(companions, "is_index", lambda *pair: compared.append(pair) or real(*pair))
    chunks = [f"chunk.{number:03}.bam" for number in range(200)]
    found = companions.companions_of(chunks, [f"{chunk}.bai" for chunk in chunks])
    assert found == {chunk: [f"{chunk}.bai"] for chunk in chunks}
    assert len(compared) <= 2 * len(chunks)
