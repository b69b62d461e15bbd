"""What `spkid-train` sets for its own process, and for each that a launcher starts for a job."""

import io
import logging
import os
import signal
import subprocess
import sys

from spkid_torch import garbage

log = logging.getLogger(__name__)


def prepare() -> None:
    garbage.collect_seldom()
    os.umask(0o077)  # Hydra's and TensorBoard's files too hold names, or lie beside voices.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For paths that are not UTF-8.
    if "SLURM_JOB_ID" in os.environ:
        # Lightning then leaves out its own handler, which checkpoints in the middle of a step.
        signal.signal(signal.SIGUSR1, _requeue)


def _requeue(*_: object) -> None:
    """Slurm stops the job and starts it again, and it resumes as any killed run does."""
    if os.environ.get("SLURM_PROCID", "0") != "0":
        return
    job = os.environ["SLURM_JOB_ID"]
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("Job %s could not be requeued, and goes on: %s", job, error)
