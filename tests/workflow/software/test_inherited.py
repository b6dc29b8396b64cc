"""What a task in a conda environment inherits from the user's shell."""

import json

from harness import need_tools

# For each variable: its value in the user's shell, and in the task.
CASES = {
    "R_LIBS_SITE": ("/mine", None),
    "R_LIBS_USER": ("/mine", "/dev/null"),
    "PERLLIB": ("/mine", None),
    "PERL_LOCAL_LIB_ROOT": ("/mine", None),
    "CLASSPATH": ("/mine", None),
    "JULIA_DEPOT_PATH": ("/mine", None),
    "PYTHONUSERBASE": ("/mine", None),
    "PYTHONPATH": ("/mine", "declared"),
    "R_PROFILE_USER": ("/mine", "declared"),
    "GDAL_DATA": ("/outer/share/gdal", None),
    "LD_LIBRARY_PATH": ("/outer/lib:/driver:/outer2/lib", "/driver:/outer2/lib"),
    "REFERENCE": ("/outer/library/a.fa", "/outer/library/a.fa"),
}


def test_an_environment_has_its_own_variables_and_the_steps_but_no_libraries_of_the_user(project):
    listed = {"GONE": "***unset***", "PATH": "/none", "PYTHONPATH": "listed"}
    project.write("env/conda-meta/state", json.dumps({"env_vars": listed}))
    project.write("env/etc/conda/env_vars.d/package", '{"GONE": "1", "LISTED": "1"}')
    project.env |= {name: given for name, (given, _) in CASES.items()}
    project.env |= {"CONDA_PREFIX": "/outer", "PATH": f"/outer/bin:{project.env['PATH']}"}
    project.pipeline("""
        steps:
          a: {conda: ./env, env: {PYTHONPATH: declared, R_PROFILE_USER: declared}, run: env -0 > seen}
    """)
    project.run()
    seen = dict(line.split("=", 1) for line in project.result("a/seen").split("\0")[:-1])
    assert {name: seen.get(name) for name in CASES} == {name: kept for name, (_, kept) in CASES.items()}
    assert "GONE" not in seen and seen["LISTED"] == "1" and "/outer" not in seen["PATH"]
    assert not project.run().submitted


def test_r_reads_nothing_from_the_users_home(project):
    need_tools("Rscript")
    project.write("env/conda-meta/history", "")
    project.write("home/.Rprofile", "cat('mine')")
    project.write("home/.Renviron", "MINE=mine\n")
    project.env["HOME"] = str(project.root / "home")
    project.pipeline("""
        steps:
          a:
            conda: ./env
            run: Rscript -e 'cat(Sys.getenv(c("MINE", "R_LIBS_USER")))' > seen
    """)
    project.run()
    assert project.result("a/seen") == " /dev/null"
