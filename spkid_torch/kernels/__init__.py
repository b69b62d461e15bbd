"""The two operations that carry all the work: `score` and `accumulate`."""

from spkid_torch.kernels.dispatch import (
    BACKENDS,
    SMALL_WORK,
    among_ranks,
    backend,
    pinned,
    resolved,
    use,
)
from spkid_torch.kernels.form import LEAST_COUNT, Form, Statistics
from spkid_torch.kernels.operations import accumulate, nearest, score

__all__ = [
    "BACKENDS",
    "LEAST_COUNT",
    "SMALL_WORK",
    "Form",
    "Statistics",
    "accumulate",
    "among_ranks",
    "backend",
    "nearest",
    "pinned",
    "resolved",
    "score",
    "use",
]
