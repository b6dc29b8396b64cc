"""What may be written in `conda`, `container` and `modules`. None of it is run."""

import shutil

import pytest

import workflow
from steps.iterate import METHODS
from workflow.model.errors import PipelineError

FILES = {
    "code.py": "def f(): pass\nclass Rounds:\n"
    + "".join(f"    def {name}(self, *a): pass\n" for name in METHODS),
    "pip.yaml": "dependencies: [python, {pip: [-r requirements.txt]}]",
    "variables.yaml": "dependencies: [tree]\nvariables: {A: b}",
    "empty.yaml": "name: empty",
    "loose.txt": "tree\n",
    "box/file": "",
}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("run: a, conda: tree, container: ./box", "`conda` or `container`, not both"),
        ("run: a, mpi: {ranks: 2}, container: ./box", "an `mpi` step cannot have `container`"),
        ("python: 'code.py:f', mpi: {ranks: 2}, modules: a", "a Python step with `mpi` cannot have"),
        ("iterate: 'code.py:Rounds', partitions: [a], conda: tree", "an `iterate` step cannot have"),
        ("use: fasta.index, in: {fasta: code.py}, conda: tree", "a built-in step runs in wf's own Python"),
        ("run: a, conda: '${{ sample }}'", "the same for all of a step's tasks"),
        ("run: a, conda: '${{ params.unst }}'", 'did you mean "unset"?'),
        ("run: a, conda: '${{ params.unset }}'", "write ${{ params.unset? }}"),
        ("run: a, modules: 'a/${{ params.several }}'", "must have one value"),
        ("run: a, conda: samtools=1.21 bwa", "is not one package"),
        ("run: a, conda: [tree, pip.yaml]", "not a mix"),
        ("run: a, conda: missing.yaml", "is not a conda environment or a file"),
        ("run: a, conda: ./box", "is not a conda environment or a file"),
        ("run: a, conda: pip.yaml", "would not notice a change"),
        ("run: a, conda: variables.yaml", "set them in the step's `env`"),
        ("run: a, conda: empty.yaml", "lists no `dependencies`"),
        ("run: a, conda: loose.txt", "is not @EXPLICIT"),
        ("run: a, container: box", "write ./box or docker://box"),
        ("run: a, container: --privileged", "is not the name of an image"),
        ("run: a, container: image.def", "wf does not build images"),
        ("run: a, container: 'ftp://127.0.0.1/a'", "cannot get the image"),
        ("run: a, container: '${{ params.several }}'", "is one image"),
        ("run: a, container: missing.sif", "missing.sif, which cannot be read"),
        ("run: a, modules: --force", "is not the name of a module"),
    ],
)
def test_an_error_is_refused_with_its_place(project, keys, message):
    for name, text in FILES.items():
        project.write(name, text)
    path = project.pipeline(
        f"params: {{unset: {{optional: true}}, several: [a, b]}}\nsteps: {{a: {{{keys}}}}}"
    )
    with pytest.raises(PipelineError) as caught:
        workflow.plan(workflow.load(path), results=project.root / "results")
    assert message in str(caught.value)
    assert all(problem.position.line for problem in caught.value.problems)


def test_a_missing_builder_or_runtime_is_named(project):
    (programs := project.scratch / "bin").mkdir()
    (programs / "bash").symlink_to(shutil.which("bash"))
    project.env["PATH"] = str(programs)
    project.write("image.sif", "")
    project.pipeline("""
        defaults: {conda: tree}
        steps:
          a: {run: "true"}
          b: {run: "true", container: image.sif}
    """)
    errors = project.errors()
    assert 'step "a" needs micromamba or mamba or conda on PATH' in errors
    assert 'step "b" needs apptainer or singularity on PATH' in errors
    project.write("site.yaml", "container: {runtime: podman}")
    assert "podman cannot run image.sif" in project.errors("--profile", "site.yaml")


def test_an_absent_param_and_a_built_in_step_go_without(project):
    project.write("a.tsv", "n\n1\n")
    project.pipeline("""
        params: {image: {optional: true}}
        defaults: {conda: missing.yaml}
        steps:
          plain: {container: "${{ params.image? }}", run: "true"}
          built_in: {use: table.concat, in: {tables: [a.tsv]}}
    """)
    assert project.run().submitted == {"plain": 1, "built_in": 1}
