"""Diarization and live audio."""

import json
import re
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from support import command_line, spkid

from spkid_torch import Identifier, SpkidError
from spkid_torch.corpora import synthetic

ORDER = [0, 5, 1, 6, 0, 6, 1, 5]


@pytest.fixture
def talk(people):
    """Turns of about 6 s, and their edges."""
    clips = [people[s][6 + n // 4 * 2 :][:2] for n, s in enumerate(ORDER)]
    parts = [np.concatenate([soundfile.read(p, dtype="float32")[0] for p in own]) for own in clips]
    return np.concatenate(parts), np.cumsum([0, *map(len, parts)]) / 16000


@pytest.fixture
def team(pretrained, people):
    identifier = Identifier.create()
    identifier.enroll({"Ada": people[0][:4], "<b>Bo": people[1][:4]})
    return identifier


def at_middles(turns, edges):
    times = (edges[1:] + edges[:-1]) / 2
    return [min(turns, key=lambda t: max(t.start - x, x - t.end)).speaker for x in times]


def test_people_are_named_and_guests_told_apart(team, talk):
    samples, edges = talk
    names = {0: "Ada", 1: "<b>Bo", 5: "guest-1", 6: "guest-2"}
    assert at_middles(team.diarize(samples, 16000), edges) == [names[s] for s in ORDER]
    assert {t.speaker for t in team.timeline(samples, 16000)} == {"Ada", "<b>Bo", None}
    for count in 2, 5:
        assert (
            len({t.speaker for t in Identifier.create().diarize(samples, 16000, speakers=count)})
            == count
        )
    assert team.diarize(np.random.default_rng(0).normal(size=80000), 16000) == []
    matches = team.identify([samples[: int(edges[n] * 16000)] for n in (1, 2)], 16000)
    assert [match.several_voices for match in matches] == [False, True]


def test_the_command_its_forms_and_enrolling_a_guest(team, talk, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.wav", talk[0][: int(talk[1][3] * 16000)], 16000)
    team.save("m")
    given = "diarize", "talk.wav", "--model", "m"
    told = json.loads(spkid(*given, "--json", "--html", "page.html").stdout)
    assert list(dict.fromkeys(t["speaker"] for t in told["turns"])) == ["Ada", "guest-1", "<b>Bo"]
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<button"), "<b>Bo" in page) == (len(told["turns"]), False)
    assert re.match(
        r"1\n00:00:00,\d{3} --> 00:00:0\d,\d{3}\nAda\n\n", spkid(*given, "--srt").stdout
    )
    assert "no guest" in spkid(*given, "--enroll", "guest-7=Cy").stderr
    assert " guest-1 " in spkid(*given, "--rttm", "--enroll", "guest-1=Cy").stdout
    assert Identifier.load("m").identify(people[5][0])[0].speaker == "Cy"


def test_each_channel_by_itself(team, people):
    one, two = (soundfile.read(people[n][8])[0][:40000] for n in (0, 5))
    call = [np.stack([one, two, 0 * one], 1)]
    matches = team.identify(call, 16000, per_channel=True)
    assert [(m.channel, m.speaker, bool(m.error)) for m in matches] == [
        (0, "Ada", False),
        (1, None, False),
        (2, None, True),
    ]
    turns = team.diarize(call, 16000, per_channel=True)
    assert {(turn.channel, turn.speaker) for turn in turns} == {(0, "Ada"), (1, "guest-1")}


def events(identifier, content, size, rate):
    stream = identifier.stream(rate)
    found = [e for at in range(0, len(content), size) for e in stream.feed(content[at : at + size])]
    return found + stream.close()


def test_live_audio_is_named_soon_however_it_is_chunked(team, talk):
    samples, edges = talk[0][: int(talk[1][3] * 16000)], talk[1][:4]
    pcm = (soxr.resample(samples, 16000, 48000) * 32000).astype("<i2")
    found = events(team, pcm, 480, 48000)
    assert found == events(team, pcm.tobytes(), 7777, 48000) == events(team, pcm, len(pcm), 48000)
    assert at_middles([event for event in found if event.final], edges) == ["Ada", None, "<b>Bo"]
    assert (found[0].speaker, found[0].end - found[0].start < 1.5) == ("Ada", True)
    assert next(event.end for event in found if event.speaker == "<b>Bo") < edges[2] + 2.3
    noise = np.random.default_rng(0).normal(0, 0.05, 64000)
    assert events(team, np.concatenate([noise, 0 * noise]), 1600, 16000) == []


def test_listen_and_a_streams_mistakes(trained, warm):
    model, pcm = trained("gmm"), (synthetic.waveform(2, 30, 4) * 32000).astype("<i2").tobytes()
    done = subprocess.run(
        command_line("spkid", "listen", model, "--json"), input=pcm, capture_output=True
    )
    last = json.loads(done.stdout.splitlines()[-1])
    assert (last["speaker"], last["final"]) == ("synthetic-002", True)
    with pytest.raises(SpkidError, match="sample_rate=8000"):
        Identifier.load(model).stream(8000)
    with Identifier.load(model).stream() as stream, pytest.raises(SpkidError, match="NaN"):
        stream.feed(np.full(160, np.nan))
    with pytest.raises(SpkidError, match="closed"):
        stream.feed(pcm)
