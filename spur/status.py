"""Wait statuses. srun loads this before anything else, so it imports nothing."""


def exit_code(status: int) -> int:
    """What a shell would report. The highest among a step's tasks stands for the step."""
    return 128 + (status & 127) if status & 127 else status >> 8
