"""A pytest plug-in that notes each test's GPU time and launches."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from experiments.gpu.meter import counting


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    with counting(os.environ["PROOF_DEVICE"]) as counts:
        result = yield
    with Path(os.environ["PROOF_COUNTS"]).open("a") as file:
        print(counts["busy"], counts["launches"], file=file)
    return result
