"""`doctor`."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import click

from spkid_torch.cli import common


@click.command()
@common.as_json
@click.option("--device", help="Check only this one, such as cpu or cuda:1. [default: all]")
def doctor(as_json: bool, device: str | None) -> None:
    """Show the devices, and check and time the back ends, for pasting into a report.

    A card's new verdict on Triton replaces the one that was kept.
    """
    import torch

    from spkid_torch.devices import chosen_device
    from spkid_torch.kernels.verdict import library_version

    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    devices = [chosen_device(device)] if device else [torch.device("cpu"), *cards]
    versions = {
        "spkid_torch": version("spkid_torch"),
        "python": platform.python_version(),
        "system": platform.platform(),
        **{name: library_version(name) for name in ("torch", "torchaudio", "numba", "triton")},
        "cuda": torch.version.cuda,
    }
    if as_json:
        common.print_json({"versions": versions, "devices": list(map(_examine, devices))})
        return
    for name, value in versions.items():
        click.echo(f"{name:<12} {value or 'missing, or does not load'}")
    for each in devices:
        _print(_examine(each))
    if not cards:
        click.echo("\nThere is no CUDA device that torch can see.")


def _examine(device: Any) -> dict[str, Any]:
    import torch

    from spkid_torch.devices import why_unusable
    from spkid_torch.kernels.dispatch import FASTEST
    from spkid_torch.kernels.verdict import verdict

    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        memory = f"{card.total_memory / 2**30:.0f} GiB"
        about = f"{card.name}, compute capability {card.major}.{card.minor}, {memory}"
    else:
        kind = torch.backends.cpu.get_cpu_capability()
        about = f"{platform.machine()}, {kind}, {torch.get_num_threads()} threads"
    if objection := why_unusable(device):
        return {"device": str(device), "about": about, "default": None, "objection": objection}
    found = verdict(FASTEST[device.type], device, anew=True)
    return {
        "device": str(device),
        "about": about,
        "default": "torch" if found.objection and found.backend == "triton" else found.backend,
        "objection": found.objection,
        "check": asdict(found),
    }


def _print(report: dict[str, Any]) -> None:
    click.echo(f"\n{report['device']}: {report['about']}")
    if "check" not in report:
        click.echo(f"not used: {report['objection']}")
        return
    check, rows = report["check"], []
    for name, seconds in ("torch", check["torch_seconds"]), (check["backend"], check["seconds"]):
        if seconds:
            ratio = sum(check["torch_seconds"].values()) / sum(seconds.values())
            rows.append([name, *(round(1e3 * s, 2) for s in seconds.values()), round(ratio, 1)])
    passed = f"{check['backend']} agrees with torch to {check['error'] or 0:.0e}, and is faster"
    click.echo(f"check: {report['objection'] or passed}\ndefault back end: {report['default']}")
    if rows:
        common.print_table(["back end", "score, ms", "accumulate, ms", "speed-up"], rows)
