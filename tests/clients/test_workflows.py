def test_submitit_runs_an_array(client):
    script = """
        import submitit

        executor = submitit.AutoExecutor("logs", cluster="slurm")
        executor.update_parameters(timeout_min=5, mem_gb=0.2, slurm_array_parallelism=2)
        jobs = executor.map_array(pow, range(6), [2] * 6)
        print([job.result() for job in jobs], jobs[-1].job_id)
        failing = executor.submit(eval, "__import__('os')._exit(3)")
        print(type(failing.exception()).__name__, failing.state)
    """
    assert client("python work", work=script).splitlines() == [
        "[0, 1, 4, 9, 16, 25] 1_5",
        "UncompletedJobError FAILED",
    ]


def test_submitit_checkpoints_and_is_requeued_on_a_signal(client):
    script = """
        import os, pathlib, subprocess, time
        import submitit

        class Training(submitit.helpers.Checkpointable):
            epochs = 0

            def __call__(self):
                self.epochs += 1
                if self.epochs == 1:
                    pathlib.Path("started").touch()
                    time.sleep(600)
                return self.epochs, os.environ["SLURM_RESTART_COUNT"]

        executor = submitit.AutoExecutor("logs", cluster="slurm")
        executor.update_parameters(timeout_min=10, mem_gb=0.2)
        job = executor.submit(Training())
        while not os.path.exists("started"):
            time.sleep(0.1)
        subprocess.run(["scancel", job.job_id, "--signal", "USR2"], check=True)
        while subprocess.getoutput("squeue -ho %r") != "BeginTime":
            time.sleep(0.1)
        subprocess.run(["scontrol", "update", f"JobId={job.job_id}", "StartTime=now"], check=True)
        print(job.result())
    """
    assert client("python work", work=script) == "(2, '1')"


def test_dask_computes_on_workers_that_are_jobs(client):
    script = """
        import os
        from dask.distributed import Client
        from dask_jobqueue import SLURMCluster

        if __name__ == "__main__":
            local = {"host": "127.0.0.1", "dashboard_address": None}
            with SLURMCluster(cores=1, memory="500MB", scheduler_options=local) as cluster:
                cluster.scale(jobs=2)
                with Client(cluster) as client:
                    client.wait_for_workers(2)
                    print(client.submit(sum, client.map(abs, range(-100, 0))).result())
                    print(sorted(client.run(lambda: os.environ["SLURM_JOB_ID"]).values()))
    """
    assert client("python work", work=script).splitlines() == ["5050", "['1', '2']"]
    assert client("squeue -h -t PD,R") == ""


def test_snakemake_finishes_a_workflow(client):
    rules = """
        rule total:
            input: expand("{n}.part", n=[1, 2])
            output: "total.txt"
            shell: "cat {input} > {output}"

        rule part:
            output: "{n}.part"
            shell: "echo {wildcards.n} step $SLURM_STEP_ID > {output}"
    """
    client(
        "snakemake --executor slurm --jobs 2 --default-resources mem_mb=500 runtime=5"
        " --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1",
        Snakefile=rules,
    )
    assert client("cat total.txt") == "1 step 0\n2 step 0"
    assert client("sacct -nXP -o State").split() == ["COMPLETED"] * 3
