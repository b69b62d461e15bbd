"""A diarization as one HTML page that needs no other file."""

import io
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import jinja2
import soundfile

from spkid_torch.audio.decoding import Source, name_of, read_audio
from spkid_torch.diarization.turns import Turn
from spkid_torch.files import atomic
from spkid_torch.report.runs import printable

_RATE = 16000


def write_page(turns: Sequence[Turn], source: Source, path: Path) -> None:
    """The audio goes inside as MP3, which every browser plays, at about 20 MB an hour."""
    audio, encoded, at = read_audio(source, _RATE, lowest=0), io.BytesIO(), 0
    audio.samples[:] *= 0.9 / max(audio.samples.max(), -audio.samples.min(), 1e-9)
    with soundfile.SoundFile(
        encoded, "w", _RATE, 1, format="MP3", bitrate_mode="CONSTANT", compression_level=0.85
    ) as file:
        for place, seconds in audio.gaps:  # Turns count the time that a container skips.
            file.write(audio.samples[at : (at := round(place * _RATE))])
            file.write([0.0] * round(seconds * _RATE))
        file.write(audio.samples[at:])
    lanes = defaultdict(list)
    for turn in turns:
        lanes[turn.speaker].append(turn)
    talk = {name: sum(turn.end - turn.start for turn in own) for name, own in lanes.items()}
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters["clock"] = lambda seconds: f"{int(seconds) // 60}:{int(seconds) % 60:02}"
    page = environment.get_template("page.html").render(
        title=printable(Path(name_of(source)).name),
        lanes=sorted(lanes.items(), key=lambda lane: -talk[lane[0]]),
        talk=talk,
        seconds=len(audio.samples) / _RATE + sum(seconds for _, seconds in audio.gaps),
        audio=b64encode(encoded.getbuffer()).decode(),
    )
    with atomic(path, "w") as text:
        text.write(page)
