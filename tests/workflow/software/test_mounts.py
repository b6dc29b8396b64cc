"""Which folders a container is given, with no container started."""

import pytest

from workflow.software.containers import mounts_for


@pytest.mark.parametrize(
    ("inputs", "mounted"),
    [
        (["a/x"], ["a"]),
        (["a/x", "a/b/x"], ["a"]),
        (["links/x"], ["a", "links"]),
        (["absent/x"], []),
        ([f"many/{n}/x" for n in range(2)], ["many/0", "many/1"]),
        ([f"many/{n}/x" for n in range(17)], ["many"]),
    ],
    ids=["its folder", "nested", "a link's target", "absent", "few siblings", "many siblings"],
)
def test_the_folders_that_inputs_need(tmp_path, inputs, mounted):
    for folder in ("a", "a/b", "links", "many", *(f"many/{n}" for n in range(17))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x").touch()
    (tmp_path / "links/x").unlink()
    (tmp_path / "links/x").symlink_to("../a/x")
    found = mounts_for(str(tmp_path / path) for path in inputs)
    assert list(found) == [str(tmp_path / folder) for folder in mounted]
