"""The accuracy that the defaults must keep."""

from collections import defaultdict
from functools import cache
from itertools import pairwise

import pytest
import torch
from support import train

from experiments import accuracy, field
from spkid_torch import Identifier
from spkid_torch.corpora import manifest


@pytest.fixture(scope="module")
def run(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("real")

    def run(corpus, recipe):
        path = shared / f"corpora/{corpus}.csv"
        folder = root / f"{corpus}-{recipe}"
        metrics = train(
            folder, "data=manifest", f"data.path={path}", f"model={recipe}", "validate=false"
        )
        return 100 * metrics["accuracy"], folder / "model.safetensors"

    return run


def test_fan_and_roscas_methods(run, shared):
    least = {"vq": 83, "hwd": 86, "pndm": 95.5, "gvq": 93, "hwd_gvq": 93, "pndm_gvq": 96.5}
    reached = {recipe: run("libri-8-2", recipe)[0] for recipe in least}
    assert all(reached[recipe] >= least[recipe] for recipe in least), reached
    identifier = Identifier.load(run("libri-8-2", "pndm_gvq")[1])
    clips = [c for c in manifest.read(shared / "corpora/libri-8-2.csv") if c.split == "test"]
    pruned, full = (identifier.identify(clips, prune=prune) for prune in (True, False))
    assert [match.speaker for match in pruned] == [match.speaker for match in full]


def test_hong_and_kwongs_methods(run):
    assert run("libri-3-7", "gmm_mmd")[0] + 0.3 >= run("libri-3-7", "gmm")[0] >= 97.5
    assert 100 - run("an4-3-7", "gmm_mmd")[0] <= 0.8 * (100 - run("an4-3-7", "gmm")[0])


@pytest.mark.parametrize("speakers", [2, 5])
def test_the_defaults_train_well_on_few_speakers(shared, tmp_path, speakers):
    clips = manifest.read(shared / "corpora/libri-8-2.csv")[: 10 * speakers]
    (tmp_path / "few.csv").write_text(
        "path,speaker\n" + "".join(f"{c.path},{c.speaker}\n" for c in clips)
    )
    for recipe in "vq", "hwd_gvq", "pndm_gvq", "gmm_mmd", "supervector":
        data = "data=manifest", f"data.path={tmp_path / 'few.csv'}", "split.train=5"
        assert (
            train(tmp_path / recipe, *data, f"model={recipe}", "validate=false")["accuracy"] >= 0.9
        )


@pytest.mark.parametrize(("model", "least"), [("campplus", 90), ("supervector", 60)])
def test_enrolled_adults_are_named_and_others_on_their_phones_are_not(
    shared, pretrained, model, least
):
    clips, identifier = manifest.read(shared / "field/adults.csv"), Identifier.create(model=model)
    identifier.enroll(shared / "field/adults.csv")
    tests = [clip for clip in clips if clip.split == "test"]
    scored, _ = accuracy.scored_by(identifier, list(map(field.samples, tests)))
    owners = torch.tensor([identifier.speakers.index(clip.speaker) for clip in tests])
    for count in 1, 20:
        *passing, named = accuracy.open_set(identifier, scored, owners, count)
        assert (max(passing) <= 0.1, 100 * named >= least) == (True, True)


def five_of(people):
    identifier = Identifier.create()
    identifier.enroll({str(number): paths[:5] for number, paths in enumerate(people[:5])})
    return identifier


def test_one_voice_under_two_names_is_noticed_and_leaves_the_threshold(people):
    identifier = five_of(people)
    before = identifier.threshold()
    (warning,) = identifier.enroll("double", people[2][5:]).warnings
    assert warning.startswith("double sounds like 2;")
    assert identifier.threshold() < before + 1


def test_an_enrolled_voice_among_the_strangers_is_noticed(people, shared):
    strangers = sorted((shared / "corpora/strangers").rglob("*.flac"))[:30]
    (warning,) = five_of(people).calibrate([*strangers, people[3][9]])
    assert warning.startswith(f"{people[3][9]}: sounds like 3;")


@cache
def enrolled_from_one_chapter(shared):
    clips = manifest.read(shared / "corpora/libri-cross.csv")[:60]
    first, later = defaultdict(list), defaultdict(list)
    for clip in clips:
        (later if clip.split == "test" else first)[clip.speaker].append(clip)
    identifier = Identifier.create()
    identifier.enroll(first)
    return identifier.stored, later


@pytest.fixture
def two_days(shared, pretrained):
    """Five speakers enrolled from one chapter, and each one's clips from another."""
    stored, later = enrolled_from_one_chapter(shared)
    return Identifier(stored), later


def test_another_days_audio_under_a_wrong_name_is_noticed(two_days):
    identifier, later = two_days
    for name, other in pairwise(later):
        doubled, mixed, right = (Identifier(identifier.stored) for _ in range(3))
        assert f"double sounds like {name};" in doubled.enroll("double", later[name]).warnings[-1]
        assert doubled.threshold() < identifier.threshold() + 0.1
        assert f"more like {name};" in mixed.enroll(other, later[name]).warnings[-1]
        assert not right.enroll(name, later[name]).warnings


def test_strangers_who_are_all_enrolled_are_noticed(two_days):
    identifier, later = two_days
    assert identifier.calibrate([clip for clips in later.values() for clip in clips])


def test_every_enrolled_clip_is_judged(people):
    def doubts(identifier, name, clips):
        return [w for w in identifier.enroll(name, clips).warnings if "more than one person" in w]

    for own, other in pairwise(people[:5]):
        assert doubts(Identifier.create(), "Ada", [*own[:3], *other[:4]])
        (lone,) = doubts(Identifier.create(), "Ada", [*own[:7], other[0]])
        assert f"person: {other[0]} and their" in lone
        assert not doubts(identifier := Identifier.create(), "Ada", own)
        assert doubts(identifier, "Ada", other)
    assert doubts(Identifier.create(), "Ada", [clip for clips in people[:4] for clip in clips])
