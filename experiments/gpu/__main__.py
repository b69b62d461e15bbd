"""All the GPU's proof, in under eight minutes: `python -m experiments.gpu LIST.csv`.

Each part runs in a process of its own, so that one that crashes or hangs costs only its own rows.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from experiments.gpu.rows import HEADER, Row, line

SHARES = {"check": 12, "scoring": 10, "training": 12, "mfcc": 4, "campplus": 6, "naming": 14}
SHARES |= {"recipes": 22, "tests": 20}
"""Each part's share of the time. What one leaves over goes to the next."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, nargs="?", help="real speech at 16 kHz")
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu.md"), help="for the table")
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--minutes", type=float, default=7.8, help="the most that it may take")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="sizes that show only that it runs")
    given, began = parser.parse_args(), time.monotonic()
    if given.device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device. --device cpu rehearses the command without one.")
    if given.manifest and not given.manifest.is_file():
        parser.error(f"{given.manifest}: no such file")
    arguments = given.device, str(given.manifest), "tiny" if given.tiny else "whole"

    print(HEADER, flush=True)
    rows: list[Row] = []
    share, whole = 0, sum(SHARES[part] for part in given.only)
    for part in given.only:
        share += SHARES[part]
        deadline = began + 60 * given.minutes * share / whole
        if part in ("naming", "recipes") and not given.manifest:
            rows.append(Row(part, note="not run, since no manifest was given"))
            print(line(rows[-1]))
        else:
            rows += _run(part, arguments, deadline - time.monotonic())
    failed = list(dict.fromkeys(row.work for row in rows if not row.passed))
    outcome = f"Failed: {'; '.join(failed)}." if failed else "All checks passed."
    summary = f"\n{outcome} It took {time.monotonic() - began:.0f} s.\n"
    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.write_text("\n".join([HEADER, *map(line, rows), summary]), encoding="utf-8")
    print(f"{summary}The table is in {given.out}")
    sys.exit(bool(failed))


def _run(part: str, arguments: tuple[str, ...], seconds: float) -> list[Row]:
    with tempfile.NamedTemporaryFile("r") as found:
        command = sys.executable, "-m", "experiments.gpu.parts", part, *arguments, found.name
        with subprocess.Popen(command, start_new_session=True) as process:
            try:
                status = process.wait(max(seconds, 0))
                failure = f"its process ended with status {status}" if status else None
            except subprocess.TimeoutExpired:
                failure = f"out of time; run it alone with --only {part}"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        rows = [Row(**json.loads(each)) for each in found]
    if failure:
        rows.append(Row(part, note=failure, passed=False))
        print(line(rows[-1]), flush=True)
    return rows


main()
