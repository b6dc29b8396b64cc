"""GPUs, memory by input size and caps, on a real Slurm; and which failures of a job `on_failure: skip` tolerates."""


def test_slurm_gives_the_gpus_and_the_memory_that_were_asked_for(project, slurm):
    project.env |= slurm.env
    project.write("big.dat", b"x" * 2**25)
    project.write(
        "site.yaml", "{scheduler: slurm, max: {cpus: 2}, steps: {'label:gpu': {gpus: 2, gpu_type: fake}}}"
    )
    project.pipeline("""
        steps:
          a:
            labels: [gpu]
            cpus: 64
            in: {data: big.dat}
            memory: {base: 500M, per_gb: 8G}
            out: {said: {type: text}}
            run: echo $CUDA_VISIBLE_DEVICES $SLURM_MEM_PER_NODE $SLURM_CPUS_PER_TASK > said
    """)
    project.run("--profile", "site.yaml")
    assert project.result("a/said") == "0,1 756 2\n"


def test_a_failed_job_is_tolerated_and_a_refused_one_is_not(project, slurm):
    project.env |= slurm.env
    project.pipeline("""
        steps:
          fails: {on_failure: skip, run: 'false'}
          refused: {on_failure: skip, gpus: 1, gpu_type: absent, run: 'true'}
    """)
    failures = project.run("--scheduler", "slurm", status=1).json["failures"]
    assert {one["task"]: one["tolerated"] for one in failures} == {"fails": True, "refused": False}
