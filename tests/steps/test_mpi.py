"""MPI steps without a cluster: on this host and on those of a hostfile, under Open MPI and Hydra."""

import socket

import pytest
from clusters.ranks import LAUNCHERS, alive, hosts, seen, where  # noqa: F401

from harness import eventually

X = "a slots=2\nb slots=4\nc slots=2\n"
each_library = pytest.mark.parametrize("library", LAUNCHERS)


@each_library
def test_ranks_are_where_they_were_placed_with_a_launcher_that_suits_the_program(hosts, where, library):
    hosts.pipeline(f"""
        steps:
          one:
            mpi: {{ranks: 5, map_by: node}}
            out: {{o: o}}
            run: |
              ${{{{ task.mpi }}}} {where[library]} ${{{{ task.ranks }}}} > o
              cp "${{{{ task.hostfile }}}}" listed
          two:
            mpi:
              programs:
                - {{command: {where[library]} first, ranks: 3, hosts: [c, b]}}
                - {{command: {where[library]} second, ranks: 2, hosts: a}}
            out: {{o: o}}
            run: ${{{{ task.mpi }}}} > o
    """)
    hosts.run(*hosts.profile(X))
    assert seen(hosts.result("one/o")) == (list("abcab"), ["5"] * 5)
    assert hosts.result("one/listed").split() == list("abcab")
    assert seen(hosts.result("two/o")) == (list("bbbaa"), ["first"] * 3 + ["second"] * 2)


def test_with_no_hostfile_every_slot_is_the_pool_divided_by_cpus(hosts, where):
    hosts.write("step.py", """
        import subprocess
        def launch(mpi: list[str], program, ranks, o):
            o.write_bytes(subprocess.check_output([*mpi, program, ranks]))
    """)
    hosts.pipeline(f"""
        steps:
          script:
            cpus: 2
            mpi: {{}}
            out: {{o: o}}
            run: ${{{{ task.mpi }}}} {where["openmpi"]} ${{{{ task.ranks }}}} > o
          function:
            kind: non-parallel
            cpus: 3
            mpi: {{}}
            python: step.py:launch
            with: {{mpi: "${{{{ task.mpi }}}}", ranks: "${{{{ task.ranks }}}}", program: {where["mpich"]}}}
            out: {{o: o}}
    """)
    hosts.run("-j", 7)
    assert seen(hosts.result("script/o")) == ([socket.gethostname()] * 3, ["3"] * 3)
    assert seen(hosts.result("function/o")) == ([socket.gethostname()] * 2, ["2"] * 2)
