"""The operations that carry all the work: `score` and `accumulate`, and CAM++'s layers."""

from spkid_torch.kernels.dispatch import (
    BACKENDS,
    SMALL_WORK,
    among_ranks,
    backend,
    check_name,
    pinned,
    resolved,
    use,
)
from spkid_torch.kernels.form import LEAST_COUNT, Form, Statistics
from spkid_torch.kernels.operations import accumulate, campplus, nearest, score

__all__ = [
    "BACKENDS",
    "LEAST_COUNT",
    "SMALL_WORK",
    "Form",
    "Statistics",
    "accumulate",
    "among_ranks",
    "backend",
    "campplus",
    "check_name",
    "nearest",
    "pinned",
    "resolved",
    "score",
    "use",
]
