"""A site's rules for new and changed jobs.

Copy this file beside slurm.conf and set `JobSubmitPlugins=python`. Calls come one at a time, and
globals last until the file is edited. Each function takes only the arguments that it needs.
"""

from spur.api import ErrorCode, JobRequest, JobView, PartitionView, Refusal, User

GPU_PARTITION = "gpu"
DEFAULT_MINUTES = 60
MOST_INTERACTIVE_MINUTES = 8 * 60


def job_submit(request: JobRequest, partitions: dict[str, PartitionView]) -> None:
    if request.partition is None and GPU_PARTITION in partitions and request.gpus:
        request.partition = GPU_PARTITION

    if request.time_limit_min is None:
        request.time_limit_min = DEFAULT_MINUTES
        request.tell(f"No --time was given, so this job gets {DEFAULT_MINUTES} minutes.")
    elif request.script is None and request.time_limit_min > MOST_INTERACTIVE_MINUTES:
        request.tell(f"Use sbatch for jobs of over {MOST_INTERACTIVE_MINUTES // 60} hours.")
        raise Refusal(ErrorCode.INVALID_TIME_LIMIT)


def job_modify(request: JobRequest, job: JobView, user: User) -> None:
    if request.account not in (None, job.account) and user.uid != 0:
        request.tell("Only an administrator can move a job to another account.")
        raise Refusal(ErrorCode.ACCESS_DENIED)
