"""TIMIT: `SECTION/DIALECT/SPEAKER/SENTENCE.WAV`, in any letter case."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from spkid_torch.audio.clips import Clip, Location
from spkid_torch.corpora import listing
from spkid_torch.errors import CorpusError, require

_SAMPLE_RATE = 16000  # The unit of the times in .WRD files.
_SECTIONS = ("TRAIN", "TEST")
_DIALECTS = tuple(f"DR{number}" for number in range(1, 9))
_SENTENCES = ("SA", "SX", "SI")
_FILE = re.compile(r"/(TRAIN|TEST)/(DR[1-8])/(\w+)/(S[AXI]\d+)((?:\.WAV|\.SPH|\.FLAC)+|\.WRD)$")

Names = str | list[str] | None


def read(
    path: Location,
    sections: Names = None,
    dialects: Names = None,
    sentences: Names = None,
    speakers: int | None = None,
    test_sentences: Names = None,
    words: Names = None,
    seed: int = 0,
) -> list[Clip]:
    """List a selection of TIMIT. None selects everything.

    Args:
        sections: of TRAIN and TEST. They hold different speakers, so they are not the split.
        dialects: of DR1 to DR8.
        sentences: of the types SA, SX and SI.
        speakers: how many to draw, by `seed`.
        test_sentences: the types that are tested, while the others train.
        words: train on these words, cut from SA1 and SA2, and test the other sentences.
    """
    root = listing.existing_folder(path)
    kinds = _chosen("sentences", sentences, _SENTENCES)
    audio, transcripts = _index(
        root, _chosen("sections", sections, _SECTIONS), _chosen("dialects", dialects, _DIALECTS)
    )
    drawn = _draw(sorted({speaker for speaker, _ in audio}), speakers, seed)
    clips = {
        (speaker, sentence): Clip(file, speaker)
        for (speaker, sentence), file in sorted(audio.items())
        if speaker in drawn and sentence[:2] in kinds
    }
    if not clips:
        raise CorpusError(
            f"{root}: holds none of the selected files, named like TRAIN/DR1/FCJF0/SA1.WAV; "
            "check data.path and the selection"
        )
    if words is not None:
        require(test_sentences is None, "data.words makes its own split; unset data.test_sentences")
        require("SA" in kinds, "data.words are cut from SA1 and SA2; add SA to data.sentences")
        return _isolated_words(clips, transcripts, {w.lower() for w in listing.as_list(words)})
    if test_sentences is None:
        return list(clips.values())
    tested = _chosen("test_sentences", test_sentences, _SENTENCES)
    require(tested < kinds, "data.test_sentences must be some, but not all, of data.sentences")
    return [
        replace(clip, split="test" if sentence[:2] in tested else "train")
        for (_, sentence), clip in clips.items()
    ]


def _chosen(key: str, names: Names, known: tuple[str, ...]) -> set[str]:
    if names is None:
        return set(known)
    chosen = {f"DR{name}" if name.isdigit() else name.upper() for name in listing.as_list(names)}
    require(
        bool(chosen) and chosen <= set(known),
        f"data.{key}={names} is not in TIMIT; choose from {', '.join(known)}",
    )
    return chosen


type Index = dict[tuple[str, str], Path]


def _index(root: Path, sections: set[str], dialects: set[str]) -> tuple[Index, Index]:
    """The audio and the .WRD files by speaker and sentence. Converted copies count once."""
    audio: Index = {}
    transcripts: Index = {}
    place = root.resolve()  # `root` may itself be a section or a dialect.
    for file in listing.files_under(root):
        found = _FILE.search((place / file.relative_to(root)).as_posix().upper())
        if found and found[1] in sections and found[2] in dialects:
            (transcripts if found[5] == ".WRD" else audio).setdefault((found[3], found[4]), file)
    return audio, transcripts


def _draw(names: list[str], count: int | None, seed: int) -> set[str]:
    """A smaller draw is part of a larger one."""
    if count is None or not names:
        return set(names)
    require(
        isinstance(count, int) and 0 < count <= len(names),
        f"data.speakers={count} is impossible; the selection has {len(names)}",
    )
    return set(random.Random(seed).sample(names, len(names))[:count])


def _isolated_words(
    sentences: dict[tuple[str, str], Clip], transcripts: Index, words: set[str]
) -> list[Clip]:
    clips, unseen = [], set(words)
    for (speaker, sentence), clip in sentences.items():
        if not sentence.startswith("SA"):
            clips.append(replace(clip, split="test"))
            continue
        if (speaker, sentence) not in transcripts:
            raise CorpusError(f"{clip}: has no .WRD file beside it; use a whole copy of TIMIT")
        for word, start, end in _word_times(transcripts[speaker, sentence]):
            if word in words and start < end:
                clips.append(replace(clip, split="train", start=start, end=end))
                unseen.discard(word)
    require(not unseen, f"data.words: {sorted(unseen)} are not in SA1 or SA2; remove them")
    return clips


def _word_times(file: Path) -> Iterator[tuple[str, float, float]]:
    for number, line in enumerate(listing.read_text(file).splitlines(), 1):
        if fields := re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\S+)\s*", line):
            yield fields[3].lower(), int(fields[1]) / _SAMPLE_RATE, int(fields[2]) / _SAMPLE_RATE
        elif line.strip():
            raise CorpusError(f"{file}, line {number}: is not START END WORD; copy the file again")
