"""Diarization and live audio: `python -m experiments.meetings DATA [--senko]`.

DATA holds the `corpora/` and `field/` that docs/results.md describes. It needs the `peers` extra,
and `--senko` needs `pip install --ignore-requires-python senko 'torch<2.15'`, for TorchScript.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np
import soundfile
import torch

from experiments import field
from experiments.field import RATE
from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.audio import vad
from spkid_torch.background import MODELS
from spkid_torch.corpora import manifest

type Turns = list[tuple[float, float, str]]


class Recording(NamedTuple):
    samples: np.ndarray
    turns: Turns
    voices: dict[str, list]
    """Other clips of its speakers, to enrol."""


def meetings(data: Path) -> Iterator[Recording]:
    for path in sorted((data / "field/meetings").glob("*.rttm")):
        rows = [line.split() for line in path.read_text(encoding="utf-8").splitlines()]
        turns = [(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]
        yield Recording(soundfile.read(path.with_suffix(".flac"), dtype="float32")[0], turns, {})


def conversations(data: Path, seed: int = 1, count: int = 12) -> Iterator[Recording]:
    """Two to seven voices, on another day than their enrolment. Every other one is in a room."""
    places, clips = field.conditions(data, reported=True), defaultdict(lambda: defaultdict(list))
    for clip in manifest.read(data / "corpora/libri-cross.csv"):
        clips[clip.speaker][clip.split].append(clip)
    random = np.random.default_rng(seed)
    for number in range(count):
        names = random.choice(sorted(clips), 2 + number // 2 % 6, replace=False).tolist()
        said = [
            (n, clips[n]["test"][part])
            for n in names
            for part in (np.s_[:2], np.s_[2:3], np.s_[3:])
        ]
        parts, turns, at = [], [], 0
        for name, own in map(said.__getitem__, random.permutation(len(said))):
            speech = torch.cat(list(map(field.samples, own)))
            parts.append(torch.cat([speech, 1e-4 * torch.randn(random.integers(RATE // 2))]))
            turns.append((at / RATE, (at + len(speech)) / RATE, name))
            at += len(parts[-1])
        whole = places.apply("room" if number % 2 else "clean", torch.cat(parts), RATE, number)
        yield Recording(whole.numpy(), turns, {name: clips[name]["train"] for name in names})


def ours(model: str) -> Callable[[np.ndarray], Turns]:
    identifier = Identifier.create(model=model, device="cpu")
    return lambda samples: [(t.start, t.end, t.speaker) for t in identifier.diarize(samples, RATE)]


def senko() -> Callable[[np.ndarray], Turns]:
    threads = torch.get_num_threads()
    import senko

    diarizer = senko.Diarizer(device="cpu", quiet=True)
    torch.set_num_threads(threads)  # Silero's package leaves one.

    def run(samples: np.ndarray) -> Turns:
        with NamedTemporaryFile(suffix=".wav") as file:
            soundfile.write(file.name, samples, RATE, "PCM_16")
            found = diarizer.diarize(file.name) or {"merged_segments": []}
        return [(s["start"], s["end"], s["speaker"]) for s in found["merged_segments"]]

    return run


def errors(system: Callable[[np.ndarray], Turns], recordings: list[Recording]) -> list[str]:
    """With a collar of 0.25 s on each side, and overlap left out."""
    from pyannote.core import Annotation, Segment
    from pyannote.metrics.diarization import DiarizationErrorRate

    def annotated(turns: Turns) -> Annotation:
        records = ((Segment(start, end), n, who) for n, (start, end, who) in enumerate(turns))
        return Annotation.from_records(records)

    system(recordings[0].samples)
    began = time.perf_counter()
    found = [system(each.samples) for each in recordings]
    speed = sum(len(each.samples) for each in recordings) / RATE / (time.perf_counter() - began)
    metric, counted = DiarizationErrorRate(collar=0.5, skip_overlap=True), 0
    for (samples, truth, _), turns in zip(recordings, found, strict=True):
        metric(annotated(truth), annotated(turns), uem=Segment(0, len(samples) / RATE))
        counted += len({t[2] for t in truth}) == len({t[2] for t in turns})
    parts = [
        metric[key] / metric["total"] for key in ("missed detection", "false alarm", "confusion")
    ]
    shares = [f"{100 * each:.1f}" for each in (sum(parts), *parts)]
    return [*shares, f"{counted} of {len(recordings)}", f"{speed:.0f}x"]


def by_block(turns: Turns, blocks: int) -> np.ndarray:
    labels = np.full(blocks, "", object)
    for start, end, who in turns:
        labels[round(100 * start) : round(100 * end)] = who or "?"
    return labels


def named(model: str, recordings: list[Recording]) -> list[str]:
    """All but two voices are enrolled. Speech is where VAD finds it, and live chunks are 0.1 s."""
    right, guests, firsts, changes, work, length = [], [], [], [], 0.0, 0.0
    for samples, truth, voices in (each for each in recordings if len(each.voices) > 2):
        identifier = Identifier.create(model=model, device="cpu")
        identifier.enroll(dict(list(voices.items())[2:]))
        speech = vad.by_chunk([samples])[0].repeat(vad.CHUNK)[: len(samples) : 160] > 0.5
        told = [(t.start, t.end, t.speaker) for t in identifier.timeline(samples, RATE)]
        said, told = (by_block(each, len(speech))[speech] for each in (truth, told))
        enrolled = np.isin(said, identifier.speakers)
        right += (said == told)[enrolled].tolist()
        guests += np.isin(told, identifier.speakers)[~enrolled].tolist()

        threads, stream = torch.get_num_threads(), identifier.stream(RATE)
        torch.set_num_threads(1)
        began, ends = time.process_time(), range(1600, len(samples), 1600)
        events = [(end / RATE, e) for end in ends for e in stream.feed(samples[end - 1600 : end])]
        work, length = work + time.process_time() - began, length + len(samples) / RATE
        torch.set_num_threads(threads)
        for (start, end, who), earlier in zip(truth, [None, *truth], strict=False):
            if who in identifier.speakers and not (earlier and earlier[2] == who):
                onset = start + speech[round(100 * start) :].argmax() / 100
                times = [at for at, e in events if e.speaker == who and onset < at < end + 1]
                changes.append(min(times, default=np.inf) - onset <= 2)
        for name in identifier.speakers:
            start, end, _ = next(turn for turn in truth if turn[2] == name)
            onset = round(100 * start) + speech[round(100 * start) :].argmax()
            early = identifier.stream(RATE).feed(samples[160 * onset :][: 3 * RATE // 2])
            firsts.append(any(event.speaker == name for event in early))
    return [
        f"{100 * each:.1f}"
        for each in (*map(np.mean, (right, guests, firsts, changes)), work / length)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--senko", action="store_true")
    given = parser.parse_args()
    sets = {
        "meetings": list(meetings(given.data)),
        "conversations": list(conversations(given.data)),
    }
    systems = {model: ours(model) for model in MODELS} | ({"senko": senko()} if given.senko else {})
    print_table(
        ["audio", "by", "DER", "missed", "false alarm", "confused", "right count", "real time"],
        ([k, n, *errors(system, v)] for k, v in sets.items() for n, system in systems.items()),
    )
    header = ["enrolled speech named", "guests' named", "live: named in 1.5 s", "change in 2 s"]
    print_table(
        ["model", *header, "of a core"], ([m, *named(m, sets["conversations"])] for m in MODELS)
    )


if __name__ == "__main__":
    main()
