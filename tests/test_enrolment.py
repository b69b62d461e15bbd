import shutil
import subprocess

import pytest
import soundfile
import torch
from support import assert_close, command_line, spkid, train

from spkid_torch import AudioError, Identifier, SpkidError, background
from spkid_torch.files import file_digest


@pytest.fixture
def people(voices):
    return {name: voices[f"synthetic-01{i}"] for i, name in enumerate(["Ada", "Béa", "Cy"])}


@pytest.fixture
def team(people, device):
    identifier = Identifier.create(device=device)
    identifier.enroll({name: paths[:6] for name, paths in people.items()})
    return identifier


def test_enrolling_in_parts_equals_enrolling_at_once(team, people, device):
    parts, probes = Identifier.create(device=device), [paths[7] for paths in people.values()]
    for name, paths in people.items():
        parts.enroll(name, paths[:2])
    for name, paths in people.items():
        outcome = parts.enroll(name, [*paths[:6], paths[5]])
        assert (outcome.added, len(outcome.repeated)) == ({name: 4}, 3)
    assert_close(parts.score(probes), team.score(probes), 1e-3)
    assert parts.info() == team.info() | {"threshold": pytest.approx(team.threshold(), 0.1)}


def test_enrolling_and_removing_leave_the_others_and_the_background_alone(team, people, voices):
    shipped, before = file_digest(background.SHIPPED), team.score(people["Ada"][7])
    state = {name: each.clone() for name, each in team.model.state_dict().items()}
    team.enroll("Dee", voices["synthetic-020"])
    assert_close(team.score(people["Ada"][7])[:, :3], before)
    assert team.remove("Dee") == []
    assert all(each.equal(state[name]) for name, each in team.model.state_dict().items())
    assert file_digest(background.SHIPPED) == shipped
    assert background.SHIPPED.stat().st_size <= 5 << 20


def test_warnings(team, people, voices):
    (little,) = team.enroll("Dee", voices["synthetic-020"][0]).warnings
    assert "little speech for Dee" in little
    assert "only in case" in team.enroll("ADA", voices["synthetic-021"]).warnings[0]


def test_bad_clips_are_all_listed_and_nothing_is_enrolled(team, people, tmp_path):
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(people["Ada"][0], dtype="int16"))
    with pytest.raises(AudioError) as caught:
        team.enroll("Dee", [people["Cy"][7], "gone.wav", tmp_path / "copy.flac"])
    assert ["gone.wav" in caught.value.args[0], "enrolled as Ada" in caught.value.args[1]] == [
        True
    ] * 2
    assert team.speakers == list(people)
    assert team.model.speakers == 3


def test_removal_takes_a_speaker_out_of_the_cohort_too(trained, voices):
    """Also where they came into the cohort by way of a background."""
    name, model_file = "synthetic-001", trained("supervector")
    again = Identifier.create(model_file)
    again.enroll(name, voices[name][6:])
    for identifier in Identifier.load(model_file), again:
        own = identifier.model.scorer.cohort[identifier.model.cohort.index(name)]
        assert "trained on their speech" in identifier.remove(name)[0]
        assert not (identifier.model.scorer.cohort == own).all(1).any()
        assert len(identifier.model.cohort) == len(identifier.model.scorer.cohort) == 123 + 3


def test_a_trained_telephone_model_serves_as_a_background(tmp_path, people):
    train(
        tmp_path,
        "model=supervector",
        "features.sample_rate=8000",
        "data.speakers=10",
        "validate=false",
    )
    team, base = tmp_path / "team.safetensors", tmp_path / "model.safetensors"
    for name, paths in people.items():
        assert (
            spkid("enroll", team, "--background", base, "--name", name, *paths[:6]).exit_code == 0
        )
    identifier = Identifier.load(team)
    assert identifier.stored.front_end.sample_rate == 8000
    assert identifier.identify(people["Béa"][7])[0].candidates[0].speaker == "Béa"
    refused = spkid(
        "enroll", team, "--background", background.SHIPPED, "--name", "X", people["Cy"][7]
    )
    assert "on another background" in refused.stderr


@pytest.mark.parametrize("recipe", ["vq", "hwd", "pndm", "gmm"])
def test_a_frame_model_takes_a_new_speaker(trained, people, recipe, device):
    identifier = Identifier.load(trained(recipe), device=device)
    before = identifier.score(people["Ada"][7])
    identifier.enroll("Ada", people["Ada"][:6])
    after = identifier.score(people["Ada"][7])
    assert_close(after[:, :4], before)
    assert after.argmax() == 4
    with pytest.raises(SpkidError, match="remove the speaker and enrol all"):
        identifier.enroll("Ada", people["Ada"][6])
    identifier.remove("synthetic-000")
    assert_close(identifier.score(people["Ada"][7]), after[:, 1:])


@pytest.mark.parametrize("recipe", ["pndm_gvq", "gmm_mmd"])
def test_enrolling_after_discriminative_training_is_refused(trained, people, recipe):
    with pytest.raises(SpkidError, match="run spkid-train again"):
        Identifier.load(trained(recipe)).enroll("Ada", people["Ada"])


def test_a_calibration_follows_the_number_enrolled(team, voices):
    strangers = [voices[f"synthetic-02{i}"][j] for i in range(10) for j in range(4)]
    team.calibrate(strangers, false_accept=0.1)
    threshold = team.threshold()
    assert threshold == pytest.approx(team.score(strangers).amax(1).topk(4).values[-1].item(), 0.02)
    team.enroll({f"more {i}": voices[f"synthetic-00{i}"][:6] for i in range(8)})
    assert team.threshold() != threshold
    assert team.threshold(claimed=True) < team.threshold()
    with pytest.raises(SpkidError, match="trained on this audio"):
        team.calibrate([*strangers, voices["synthetic-000"][0]])


def test_two_enrolments_at_once_lose_neither(tmp_path, people, warm):
    path = tmp_path / "team.safetensors"
    lines = [command_line("spkid", "enroll", path, "--name", n, *people[n]) for n in ("Ada", "Béa")]
    with Identifier.editing(path, background.load) as identifier:
        processes = [subprocess.Popen(line) for line in lines]
        identifier.enroll("Cy", people["Cy"])
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(Identifier.load(path).speakers) == list(people)


def test_a_file_that_is_no_model_is_never_overwritten(tmp_path, people):
    shutil.copy(people["Ada"][0], tmp_path / "a.wav")
    assert spkid("enroll", tmp_path / "a.wav", "--name", "Ada", people["Ada"][1]).exit_code == 2
    assert (tmp_path / "a.wav").read_bytes() == people["Ada"][0].read_bytes()


def test_everyone_can_be_removed_and_others_enrolled(team, people):
    for name in people:
        team.remove(name)
    with pytest.raises(SpkidError, match="nobody is enrolled"):
        team.identify(people["Ada"][0])
    team.enroll("Ada", people["Ada"][:6])
    assert torch.isfinite(team.score(people["Ada"][7])).all()
