"""`remove`, `rename`, `merge`, `export` and `embed`."""

import io
from pathlib import Path

import click

import spkid_torch
from spkid_torch.cli import common, labels
from spkid_torch.errors import require
from spkid_torch.files import atomic


@click.command()
@common.model
@click.argument("names", nargs=-1)
@click.option("--clip", "clips", multiple=True, help="A recording, or its id from info --json.")
@common.as_json
@common.channel
def remove(
    model: str, names: tuple[str, ...], clips: tuple[str, ...], as_json: bool, channel: int | None
) -> None:
    """Take speakers, and all their own statistics, out of MODEL. Or take out single clips."""
    if bool(names) == bool(clips):
        raise click.UsageError("give either names or --clip")
    with spkid_torch.Identifier.editing(model, device="cpu", channel=channel) as identifier:
        notes = [note for name in names for note in identifier.remove(name)]
        notes += [note for clip in clips for note in identifier.remove_clip(clip)]
    common.changed(f"Removed {', '.join(names or clips)}.", model, identifier, notes, as_json)


@click.command()
@common.model
@click.argument("old")
@click.argument("new")
@common.as_json
def rename(model: str, old: str, new: str, as_json: bool) -> None:
    """Give a speaker another name."""
    with spkid_torch.Identifier.editing(model, device="cpu") as identifier:
        identifier.rename(old, new)
    common.changed(f"{old} is now {new}.", model, identifier, [], as_json)


@click.command()
@common.model
@click.argument("what", nargs=-1, required=True, metavar="NAME OTHER_NAME | OTHER_MODEL")
@common.as_json
def merge(model: str, what: tuple[str, ...], as_json: bool) -> None:
    """Make two speakers one under the first name, or add another file's speakers to MODEL."""
    if len(what) > 2 or not (what[1:] or Path(what[0]).expanduser().exists()):
        raise click.UsageError("give two names, or one model file")
    with spkid_torch.Identifier.editing(model, device="cpu") as identifier:
        notes = identifier.merge(*what)
    common.changed(f"Merged {' and '.join(what)}.", model, identifier, notes, as_json)


@click.command()
@common.model
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@common.as_json
def export(model: str, out: Path, as_json: bool) -> None:
    """Write one ONNX graph from a waveform to the speakers' scores."""
    require(out.suffix.lower() == ".onnx", f"{out}: must end .onnx")
    spkid_torch.Identifier.load(model, "cpu").export(out)
    common.wrote(out, as_json)


@click.command()
@click.argument("audio", nargs=-1, required=True)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="FILE.npz, or FILE.ark for Kaldi.",
)
@common.optional_model
@common.as_json
@common.channel
@common.device
def embed(
    audio: tuple[str, ...],
    out: Path,
    model: str | None,
    as_json: bool,
    channel: int | None,
    device: str | None,
) -> None:
    """Write a unit vector for each file, or for each recording in a folder."""
    import numpy as np

    from spkid_torch.audio.decoding import name_of
    from spkid_torch.corpora.sources import as_sources

    require(out.suffix in (".npz", ".ark"), f"--out {out}: must end .npz or .ark")
    identifier, sources = common.loaded_or_new(model, device, channel), as_sources(audio)
    with common.backend_for(identifier, audio):
        vectors = identifier.embed(sources).cpu().numpy().astype("<f4")
    paths, content = list(map(name_of, sources)), io.BytesIO()
    if out.suffix == ".npz":
        np.savez(content, paths=paths, embeddings=vectors)
    else:
        keys = labels.rttm_files(paths)
        header = b" \0BFV \4" + vectors.shape[1].to_bytes(4, "little")
        content.writelines(
            keys[p].encode() + header + v.tobytes() for p, v in zip(paths, vectors, strict=True)
        )
    with atomic(out) as file:
        file.write(content.getbuffer())
    common.wrote(out, as_json)
