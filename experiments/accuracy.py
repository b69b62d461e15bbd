"""Both default models beside plain CAM++ and sherpa-onnx: `python -m experiments.accuracy DATA`.

DATA holds the `corpora/` and `field/` that docs/results.md describes. It needs the `peers` extra.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import soundfile
import torch
from torch import Tensor
from torch.nn.functional import normalize

from experiments import campplus_reference, field
from experiments.field import RATE
from experiments.timing import print_table
from spkid_torch import Identifier, scoring, weights
from spkid_torch.audio.speech import Speech
from spkid_torch.background import MODELS
from spkid_torch.corpora import manifest
from spkid_torch.evaluation.scored import Scored

LISTS = [f"corpora/{n}" for n in ("libri-cross", "libri-8-2", "libri-3-7", "an4-8-2", "an4-3-7")]
LISTS += ["field/adults", "field/children"]
CONDITIONS = "clean", "short", "room", "telephone", "no_bass"
BOTH_SIDES = "telephone", "no_bass"
COUNTS, ROSTERS = (1, 2, 5, 20), 40

type Embedder = Callable[[list[Tensor]], Tensor]


def plain() -> Embedder:
    """The network on whole clips, with nothing before or after it."""
    identifier = Identifier.create(model="campplus", device="cpu")
    return lambda clips: normalize(identifier.model.encoder(identifier.mfcc(clips)))


def sherpa() -> Embedder:
    import sherpa_onnx

    with TemporaryDirectory() as folder:
        campplus_reference.export(torch.load(weights.path()), graph := f"{folder}/campplus.onnx")
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(graph, torch.get_num_threads())
        extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)

    def one(clip: Tensor) -> list[float]:
        stream = extractor.create_stream()
        stream.accept_waveform(RATE, clip.numpy())
        stream.input_finished()
        return extractor.compute(stream)

    return lambda clips: normalize(torch.tensor(list(map(one, clips))))


def scored_by(identifier: Identifier, clips: list[Tensor]) -> tuple[Scored, Tensor]:
    """The scores, and which clips they are of. The others were called empty."""
    extractor = scoring.extractor_for(identifier.stored, None)
    found = [each for batch in extractor.batches([(x, RATE) for x in clips]) for each in batch]
    speech = [each for each in found if isinstance(each, Speech)]
    kept = torch.tensor([isinstance(each, Speech) for each in found])
    return scoring.score(identifier.stored, extractor, speech), kept


def open_set(identifier: Identifier, scored: Scored, owners: Tensor, count: int) -> list[float]:
    """Over random rosters: the others who pass `identify` and `verify`, and own clips named."""
    stored, generator, shares = identifier.stored, torch.Generator().manual_seed(0), []
    for _ in range(ROSTERS):
        chosen = torch.randperm(len(stored.speakers), generator=generator)[:count]
        bands = [
            b._replace(
                model=b.model.replace(
                    statistics=b.model.statistics[chosen], pairs=b.model.pairs[chosen]
                )
            )
            for b in stored.bands
        ]
        few = replace(stored.with_bands(bands), speakers=[stored.speakers[at] for at in chosen])
        part = Scored(
            scored.scores[:, chosen], scored.seconds, scored.telephone[:, chosen], scored.mixed
        )
        best, outside = part.scores.argmax(1, keepdim=True), ~torch.isin(owners, chosen)
        named, verified = (
            part.scores > scoring.thresholds(few, part, None, c) for c in (False, True)
        )
        named, right = named.gather(1, best)[:, 0], chosen[best[:, 0]] == owners
        shares.append(
            [
                x.float().mean()
                for x in (named[outside], verified[outside], (named & right)[~outside])
            ]
        )
    return torch.tensor(shares).nanmean(0).tolist()


def rows(
    data: Path, name: str, speakers: int, models: list[str], peers: dict[str, Embedder]
) -> Iterator[list[str]]:
    """The last speakers of a list, since the calibrator was fitted on the first."""
    places, clips = field.conditions(data, reported=True), manifest.read(data / f"{name}.csv")
    names = sorted({clip.speaker for clip in clips})[-speakers:]
    sides = [[c for c in clips if c.speaker in names and c.split == s] for s in ("train", "test")]
    labels, owners = (torch.tensor([names.index(c.speaker) for c in side]) for side in sides)
    enrolment, tests = (list(map(field.samples, side)) for side in sides)

    def played(condition: str, side: list[Tensor]) -> list[Tensor]:
        return [places.apply(condition, x, RATE, number) for number, x in enumerate(side)]

    for first, seconds in ("clean", CONDITIONS), *((each, [each]) for each in BOTH_SIDES):
        voices, given = {name: [] for name in names}, played(first, enrolment)
        for label, x in zip(labels, given, strict=True):
            voices[names[label]].append(x)
        ours = [Identifier.create(model=model, device="cpu") for model in models]
        for identifier in ours:
            identifier.enroll(voices, sample_rate=RATE)
        others = peers.values() if first == "clean" else []
        means = [
            normalize(torch.zeros(len(names), 192).index_add_(0, labels, p(given))) for p in others
        ]
        for second in seconds:
            audio, closed, opened = played(second, tests), [], []
            for identifier in ours:
                scored, kept = scored_by(identifier, audio)
                closed.append((scored.scores.argmax(1) == owners[kept]).sum() / len(owners))
                by_count = torch.tensor(
                    [open_set(identifier, scored, owners[kept], n) for n in COUNTS]
                )
                opened += [by_count[:, :2].max(), by_count[:, 2].min()]
            closed += [
                ((p(audio) @ m.T).argmax(1) == owners).float().mean()
                for p, m in zip(others, means, strict=True)
            ]
            cells = [f"{100 * each:.1f}" for each in (*closed, *opened, 1 - kept.float().mean())]
            cells[len(closed) : len(closed)] = [""] * (len(peers) - len(others))
            yield [Path(name).name, second + ", both sides" * (first != "clean"), *cells]


def sounds(data: Path) -> Iterator[list[str]]:
    clips, voices = manifest.read(data / "corpora/libri-cross.csv"), defaultdict(list)
    for clip in (clip for clip in clips if clip.split == "train"):
        voices[clip.speaker].append(clip)
    for model in MODELS:
        shares = []
        for count in COUNTS:
            identifier = Identifier.create(model=model, device="cpu")
            identifier.enroll(dict(list(voices.items())[-count:]))
            matches = identifier.identify(data / "field/sounds")
            shares.append(sum(each.speaker is not None for each in matches) / len(matches))
        empty = sum(bool(each.error) for each in matches) / len(matches)
        yield [model, *(f"{100 * each:.1f}" for each in (empty, *shares))]


def speed(data: Path, peer: Embedder) -> Iterator[list[str]]:
    """Files to names, in turns, as the medians of five rounds."""
    clips = manifest.read(data / "corpora/libri-8-2.csv")
    files, runs = [clip.path for clip in clips if clip.split == "test"][:200], {}
    voices = {clip.speaker: clip for clip in clips if clip.split == "train"}
    means = peer(list(map(field.samples, voices.values())))

    def by_peer() -> Tensor:
        audio = [torch.from_numpy(soundfile.read(file, dtype="float32")[0]) for file in files]
        return (peer(audio) @ means.T).argmax(1)

    for model in MODELS:
        (identifier := Identifier.create(model=model, device="cpu")).enroll(voices)
        runs[model] = lambda identifier=identifier: identifier.identify(files)
    seconds = defaultdict(list)
    for name, run in [*runs.items(), ("sherpa-onnx", by_peer)] * 5:
        began = time.perf_counter()
        run()
        seconds[name].append(time.perf_counter() - began)
    for name, own in seconds.items():
        ratio = median(seconds["sherpa-onnx"]) / median(own)
        yield [name, f"{1000 * median(own) / len(files):.1f}", f"{ratio:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lists", nargs="*", default=LISTS)
    parser.add_argument("--speakers", type=int, default=24, help="the most of each list")
    parser.add_argument("--only", nargs="+", default=["lists", "sounds", "speed"])
    parser.add_argument("--models", nargs="+", default=MODELS, help="sherpa-onnx runs beside both")
    given = parser.parse_args()
    peers = {"plain CAM++": plain()} if "campplus" in given.models else {}
    peers |= {"sherpa-onnx": sherpa()} if len(given.models) > 1 else {}
    if "speed" in given.only:
        print_table(
            ["files to names", "ms a clip", "speed-up"], speed(given.data, peers["sherpa-onnx"])
        )
    if "lists" in given.only:
        opened = [f"{m}: {figure}" for m in given.models for figure in ("strangers pass", "named")]
        header = ["list", "condition", *given.models, *peers, *opened, "called empty"]
        print_table(
            header,
            (
                r
                for n in given.lists
                for r in rows(given.data, n, given.speakers, given.models, peers)
            ),
        )
    if "sounds" in given.only:
        print_table(
            ["sounds", "called empty", *(f"named, {n} enrolled" for n in COUNTS)],
            sounds(given.data),
        )


if __name__ == "__main__":
    main()
