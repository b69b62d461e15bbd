"""Dividing a corpus into training and test clips that share no audio."""

import logging
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from spkid_torch.audio.clips import Clip
from spkid_torch.errors import CorpusError, abridged, require

Amount = int | float | None

_DEFAULT_TEST = 0.2

log = logging.getLogger(__name__)


def split_clips(
    clips: Sequence[Clip],
    *,
    train: Amount,
    test: Amount,
    seed: int,
    folds: int | None = None,
    fold: int = 0,
) -> tuple[list[Clip], list[Clip]]:
    """Return the training and the test clips, sorted by speaker and path.

    An int is a count of each speaker's clips, a float a fraction of them, and None the rest. With
    both None the corpus's own split is used, or a fifth is tested if it has none. With
    `folds`, each clip is tested in one `fold`.
    """
    check_amounts(train, test, folds, fold)
    if not clips:
        raise CorpusError("the corpus has no clips; check data.path")
    files = _real_paths(clips)
    own = not folds and train is None and test is None and any(clip.split for clip in clips)
    unique = _without_repeats(sorted(clips, key=_order), files, keep_splits=own)
    if folds:
        training, testing = _fold(unique, folds, fold, seed)
    else:
        training, testing = _own_split(unique) if own else _new_split(unique, train, test, seed)
    refuse_shared_audio(training, testing, files)
    _refuse_unknown_speakers(training, testing)
    return sorted(training, key=_order), sorted(testing, key=_order)


def _fold(clips: list[Clip], folds: int, fold: int, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Deal each speaker's sessions out in turn, or their clips where there is one session."""
    sides: tuple[list[Clip], list[Clip]] = [], []
    dealt = 0
    for speaker, own in _grouped(clips, lambda clip: clip.speaker).items():
        require(len(own) > 1, f"split.folds: {speaker} has one clip, which cannot train and test")
        random.Random(f"{seed}/{speaker}").shuffle(sessions := sessions_of(own))
        for number, session in enumerate(sessions, dealt):
            sides[number % folds == fold].extend(session)
        dealt += len(sessions)
    return sides


def check_amounts(train: Amount, test: Amount, folds: int | None = None, fold: int = 0) -> None:
    require(
        folds is None or (type(folds) is int and folds > 1),
        f"split.folds={folds}: must be 2 or more",
    )
    within = type(fold) is int and 0 <= fold < (folds or 1)
    require(within, f"split.fold={fold}: must be from 0 to under split.folds")
    require(
        not folds or train is test is None, "split.folds: goes without split.train and split.test"
    )
    for key, amount in ("split.train", train), ("split.test", test):
        count = type(amount) is int and amount >= 0
        fraction = isinstance(amount, float) and 0 <= amount <= 1
        require(
            amount is None or count or fraction,
            f"{key}={amount} is impossible; give a count such as 3 or a fraction such as 0.2",
        )
    require(train != 0, "split.train=0 leaves nothing to train on; give at least 1")
    if isinstance(test, float):
        share = train if isinstance(train, float) else 0
        require(
            test < 1 and share + test <= 1 + 1e-9,
            f"split.test={test} leaves too little for split.train; give a smaller fraction",
        )


def _span(clip: Clip) -> tuple[float, float]:
    return clip.start or 0, math.inf if clip.end is None else clip.end


def _order(clip: Clip) -> tuple[str, str, tuple[float, float], str]:
    return clip.speaker, str(clip.path), _span(clip), clip.session or ""


def _grouped(clips: Iterable[Clip], key: Callable[[Clip], Hashable]) -> dict[Hashable, list[Clip]]:
    groups = defaultdict(list)
    for clip in clips:
        groups[key(clip)].append(clip)
    return groups


def _without_repeats(clips: list[Clip], files: dict[Path, str], keep_splits: bool) -> list[Clip]:
    """Count a clip once. One that is in both of the corpus's splits stays, to be refused."""
    unique: list[Clip] = []
    for first, *repeats in _grouped(clips, lambda clip: (files[clip.path], _span(clip))).values():
        for repeat in repeats:
            if repeat.speaker != first.speaker:
                raise CorpusError(
                    f"{first}: is listed under both {first.speaker} and {repeat.speaker}; "
                    "give each clip one speaker"
                )
        unique += [first, *(clip for clip in repeats if keep_splits and clip.split != first.split)]
    return unique


def _own_split(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Where only test clips are marked, the others train."""
    marked = _grouped(clips, lambda clip: clip.split)
    if marked[None] and marked["train"]:
        raise CorpusError(
            f"{abridged(marked[None])}: no split is given, though other clips have one; "
            "mark every clip train or test, or set split.test"
        )
    return marked["train"] + marked[None], marked["test"]


def _new_split(
    clips: list[Clip], train: Amount, test: Amount, seed: int
) -> tuple[list[Clip], list[Clip]]:
    training: list[Clip] = []
    testing: list[Clip] = []
    short = []
    for speaker, own in _grouped(clips, lambda clip: clip.speaker).items():
        # A generator for each speaker, so that adding one leaves the others' clips in place.
        sides = _split_speaker(own, train, test, random.Random(f"{seed}/{speaker}"))
        training += sides[0]
        testing += sides[1]
        asked = zip(sides, (train, test), strict=True)
        if any(isinstance(count, int) and len(side) < count for side, count in asked):
            short.append(speaker)
    wants_test = test or (test is None and train is not None and repr(train) != "1.0")
    require(
        bool(testing) or not wants_test,
        "no speaker has a clip left to test; lower split.train, or set split.test=0",
    )
    if short:
        log.warning("Fewer clips than the split asks for, with sessions apart: %s", abridged(short))
    return training, testing


def _split_speaker(
    clips: list[Clip], train: Amount, test: Amount, generator: random.Random
) -> tuple[list[Clip], list[Clip]]:
    """Whole sessions go to one side. Fractions give way to that; counts leave clips unused."""
    train_count, test_count = _counts(len(clips), train, test)
    both = train is not None and test is not None
    exact_train = train_count if both or isinstance(train, int) else None
    exact_test = test_count if both or isinstance(test, int) else None
    generator.shuffle(clips)
    if not test_count:
        return clips[:train_count], []

    def cost(tested: int) -> tuple[int, int, int]:
        trained = len(clips) - tested
        lacking = max((exact_train or 0) - trained, 0) + max((exact_test or 0) - tested, 0)
        return lacking, abs(tested - test_count), tested

    sessions = sessions_of(clips)
    generator.shuffle(sessions)
    training, testing = _divide(sessions, cost)
    return training[:exact_train], testing[:exact_test]


def _counts(total: int, train: Amount, test: Amount) -> tuple[int, int]:
    """How many of a speaker's clips train and test. Training is served first."""

    def count(amount: float) -> int:
        return amount if isinstance(amount, int) else max(round(amount * total), amount > 0)

    if train is None:
        tested = min(count(_DEFAULT_TEST if test is None else test), total - 1)
        return total - tested, tested
    trained = min(count(train), total)
    if isinstance(train, float) and train < 1 and test != 0:
        trained = max(min(trained, total - 1), 1)  # Rounding must not take the last test clip.
    return trained, total - trained if test is None else min(count(test), total - trained)


def sessions_of(clips: list[Clip]) -> list[list[Clip]]:
    """The coarsest grouping that can be divided: by session, by recording, or clip by clip."""
    for key in (lambda clip: clip.session or clip.path, lambda clip: clip.path):
        groups = _grouped(clips, key)
        if len(groups) > 1:
            return list(groups.values())
    return [[clip] for clip in clips]


def _divide(
    groups: list[list[Clip]], cost: Callable[[int], tuple[int, ...]]
) -> tuple[list[Clip], list[Clip]]:
    """Put whole groups on two sides, neither empty, so that the second's size costs least."""
    sums = [1]  # Bit n of sums[i] says that some of the first i groups hold n clips together.
    for group in groups:
        sums.append(sums[-1] | sums[-1] << len(group))
    total = sum(map(len, groups))
    size = min((size for size in range(1, total) if sums[-1] >> size & 1), key=cost)
    first: list[Clip] = []
    second: list[Clip] = []
    for group, without in zip(reversed(groups), reversed(sums[:-1]), strict=True):
        if without >> size & 1:
            first += group
        else:
            second += group
            size -= len(group)
    return first, second


def _real_paths(clips: Iterable[Clip]) -> dict[Path, str]:
    return {path: os.path.realpath(path) for path in {clip.path for clip in clips}}


def refuse_shared_audio(
    training: list[Clip], testing: list[Clip], files: dict[Path, str] | None = None
) -> None:
    """No test clip may overlap a training clip of the same file."""
    files = files or _real_paths([*training, *testing])
    trained = _grouped(training, lambda clip: files[clip.path])

    def overlap(one: Clip, other: Clip) -> bool:
        starts, ends = zip(_span(one), _span(other), strict=True)
        return max(starts) < min(ends) - 1e-6

    shared = [
        clip for clip in testing if any(overlap(clip, other) for other in trained[files[clip.path]])
    ]
    if shared:
        raise CorpusError(
            f"{abridged(shared)}: the same audio is in both training and test; keep it in one"
        )


def _refuse_unknown_speakers(training: list[Clip], testing: list[Clip]) -> None:
    unknown = sorted({clip.speaker for clip in testing} - {clip.speaker for clip in training})
    if unknown:
        raise CorpusError(
            f"test speakers with no training clip: {abridged(unknown)}; give them training clips, "
            "or set split.test=0.2 to divide each speaker's clips anew"
        )
