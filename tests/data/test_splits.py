import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from spkid_torch.audio.clips import Clip
from spkid_torch.corpora.splits import split_clips
from spkid_torch.errors import CorpusError, SettingError


def corpus(*sessions, speakers="abc"):
    """Clips of each speaker, in sessions of the given sizes."""
    return [
        Clip(Path(f"{speaker}/{session}/{index}.wav"), speaker, str(session))
        for speaker in speakers
        for session, size in enumerate(sessions)
        for index in range(size)
    ]


def split(clips, train=None, test=None, seed=0):
    return split_clips(clips, train=train, test=test, seed=seed)


def sizes(sides):
    """The clips a speaker has on each side, which must be the same for all speakers."""
    counts = [Counter(clip.speaker for clip in side) for side in sides]
    (result,) = {(counts[0][speaker], counts[1][speaker]) for speaker in "abc"}
    return result


@pytest.mark.parametrize(
    ("sessions", "train", "test", "expected"),
    [
        ([10], None, None, (8, 2)),
        ([2], None, None, (1, 1)),
        ([1], None, None, (1, 0)),
        ([10], 3, None, (3, 7)),
        ([10], None, 3, (7, 3)),
        ([10], 3, 2, (3, 2)),
        ([10], 0.7, None, (7, 3)),
        ([10], None, 0.3, (7, 3)),
        ([10], 0.5, 0.2, (5, 2)),
        ([10], 1, None, (1, 9)),
        ([10], 1.0, None, (10, 0)),
        ([10], None, 0, (10, 0)),
        ([10], 3, 0, (3, 0)),
        ([3], 0.9, None, (2, 1)),
        ([3], None, 5, (1, 2)),
        ([8, 4], None, None, (8, 4)),
        ([8, 4], 3, None, (3, 8)),
        ([8, 4], None, 2, (8, 2)),
        ([4, 2, 4], 8, 2, (8, 2)),
        ([1, 5, 1, 3], None, None, (8, 2)),
    ],
)
def test_counts_and_fractions(sessions, train, test, expected):
    for seed in range(5):
        training, testing = split(corpus(*sessions), train, test, seed)
        assert sizes((training, testing)) == expected
        assert not set(training) & set(testing)
        if len(sessions) > 1:
            trained = {(clip.speaker, clip.session) for clip in training}
            assert not trained & {(clip.speaker, clip.session) for clip in testing}


def test_speakers_who_fall_short_are_named(caplog):
    assert sizes(split(corpus(5, 5), 8, 2)) == (5, 2)
    assert "a, b, c" in caplog.text


def test_only_the_seed_decides():
    clips = corpus(10)
    assert split(clips) == split(random.Random(0).sample(clips, len(clips))) != split(clips, seed=1)
    assert split(clips) == split(clips + clips[:7])
    assert set(split(clips[10:])[1]) < set(split(clips)[1])


def test_segments_of_one_recording_stay_together():
    clips = [Clip(Path(name), "a", start=t, end=t + 2) for name in "xyz" for t in range(4)]
    training, testing = split(clips)
    assert not {clip.path for clip in training} & {clip.path for clip in testing}


def test_the_corpus_split_holds_until_an_amount_is_given():
    clips = [
        replace(clip, split="test" if "/1/" in str(clip) else "train") for clip in corpus(2, 8)
    ]
    assert sizes(split(clips)) == (2, 8)
    assert sizes(split(clips, test=2)) == (8, 2)
    assert sizes(split(clips, test=0)) == (10, 0)


def test_unmarked_clips_train_only_where_no_clip_is_marked_train():
    first, second, third = corpus(3, speakers="a")
    tested = replace(third, split="test")
    assert split([first, second, tested]) == ([first, second], [tested])
    with pytest.raises(CorpusError, match=r"0\.wav: no split"):
        split([first, replace(second, split="train"), tested])


def test_the_same_file_on_both_sides_is_refused(tmp_path):
    (tmp_path / "link.wav").symlink_to("a.wav")
    for name in "a.wav", "link.wav", "x/../a.wav":
        clips = [
            Clip(tmp_path / "a.wav", "a", split="train"),
            Clip(tmp_path / name, "a", split="test"),
        ]
        with pytest.raises(CorpusError, match="both training and test"):
            split(clips)


def test_segments_may_touch_but_not_overlap():
    trained = Clip(Path("a.wav"), "a", split="train", start=0, end=2)
    assert split([trained, replace(trained, split="test", start=2, end=None)])[0] == [trained]
    with pytest.raises(CorpusError, match=r"a\.wav \(1\.5 s to 3 s\): the same audio"):
        split([trained, replace(trained, split="test", start=1.5, end=3)])


def test_a_clip_has_one_speaker():
    with pytest.raises(CorpusError, match="both ann and bob"):
        split([Clip(Path("a.wav"), "ann"), Clip(Path("a.wav"), "bob")])


def test_test_speakers_missing_from_training_are_named():
    with pytest.raises(CorpusError, match="no training clip: bob"):
        split([Clip(Path("a"), "ann", split="train"), Clip(Path("b"), "bob", split="test")])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (0, None),
        (-1, None),
        (2.5, None),
        ("80%", None),
        (True, 2),
        (None, 1.0),
        (0.9, 0.2),
        (10, None),
    ],
)
def test_impossible_amounts(train, test):
    with pytest.raises(SettingError, match=r"split\.t"):
        split(corpus(10), train, test)
