"""What a path is taken to be part of."""

import pytest

from steps.observing.places import Place, place_of


@pytest.mark.parametrize(
    ("path", "is_library", "place"),
    [
        ("/etc/hosts", False, Place.SYSTEM),
        ("/usr/share/zoneinfo/UTC", False, Place.SYSTEM),
        ("/usr/share/tool/adapters.fa", False, Place.SOFTWARE),
        ("/lab/lib/python3.12/site-packages/numpy/version.py", False, Place.PYTHON_PACKAGE),
        ("/lab/lib/python3.12/site-packages/numpy-2.0.dist-info/RECORD", False, Place.SYSTEM),
        ("/lab/tool/libz.so.1", True, Place.SYSTEM),
        ("/lab/tool/libhts.so.3", True, Place.SOFTWARE),
        ("/lab/share/genome.fa", False, Place.DATA),
        ("/dev/shm/genome.fa", False, Place.DATA),
    ],
)
def test_the_place_of_a_path(path, is_library, place):
    assert place_of(path, is_library) is place
