"""A pytest plug-in that notes each test's GPU time and launches."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from experiments.gpu.meter import counting


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """At once, since the time may run out before pytest's summary."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(report.nodeid, report.longreprtext, sep="\n", file=sys.stderr, flush=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    with counting(os.environ["PROOF_DEVICE"]) as counts:
        result = yield
    with Path(os.environ["PROOF_COUNTS"]).open("a") as file:
        print(counts["busy"], counts["launches"], file=file)
    return result
