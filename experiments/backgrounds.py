"""Makes the files in `spkid_torch/background`: `python -m experiments.backgrounds DATA`.

DATA holds the `corpora/` and `field/` that docs/results.md describes.
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments import field
from experiments.field import RATE
from spkid_torch import Identifier, background, fit, storage
from spkid_torch.audio.conditions import Conditions
from spkid_torch.corpora import folder

WIDE = {"nuisances": 8, "channels": 56}  # As many directions as fit in 5 MB.
TELEPHONE = {"nuisances": 8, "channels": 40, "size": 128}
TELEPHONE_FEATURES = {"dim": 56, "low_hz": 200.0, "high_hz": 3500.0}


def made(voices: dict, places: Conditions, **settings: object) -> storage.Stored:
    """A background without names, so that nobody enrolled on it is taken for its speakers."""
    with TemporaryDirectory() as scratch:
        folders = {"responses": places.rooms, "noises": places.sounds}
        for name, files in folders.items():
            Path(scratch, name).mkdir()
            for number, file in enumerate(files):
                Path(scratch, name, f"{number:03}{file.suffix}").symlink_to(file)
        settings |= {name: f"{scratch}/{name}" for name in folders}
        stored = fit(voices, "supervector", sample_rate=RATE, background=None, **settings).stored
    model = stored.model.emptied()
    model = model.replace(scorer=model.scorer.replace(names=[""] * len(model.cohort)))
    recipe = {**stored.recipe, **dict.fromkeys(folders)}
    return replace(stored, model=model, speakers=[], contributors=[], recipe=recipe)


def main(data: Path) -> None:
    places = field.conditions(data, reported=False)
    voices = defaultdict(list)
    calls = defaultdict(list)
    for number, clip in enumerate(folder.read(data / "corpora/background")):
        clean = field.samples(clip)
        voices[clip.speaker] += [clean, places.apply("room", clean, RATE, number)]
        calls[clip.speaker].append(places.apply("line", clean, RATE, number))
    storage.save(made(voices, places, **WIDE), background.SHIPPED)
    storage.save(
        made(calls, places, features=TELEPHONE_FEATURES, **TELEPHONE), background.TELEPHONE
    )

    identifier = Identifier.create(model="campplus")
    pieces = [part for clips in calls.values() for clip in clips for part in clip.chunk(4)]
    encoder = identifier.model.encoder
    centre = encoder.embed(encoder.statistics(identifier.mfcc(pieces))).mean(0)
    background.CENTRE.write_text(json.dumps([round(each, 4) for each in centre.tolist()]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
