"""NAP of the channel: the directions in which echo, noise and microphones move an embedding."""

from dataclasses import dataclass

import torch

from spkid_torch.audio.conditions import Conditions
from spkid_torch.embedding.directions import principal, quantised
from spkid_torch.embedding.ubm import supervectors_in
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training

_MOST_SPEAKERS = 128
_SPEAKERS_A_DIRECTION = 2  # With fewer, the directions would be those of their voices.


@dataclass(frozen=True)
class Channel(Stage, name="channel"):
    """The directions hold some of these very voices, so the model then serves other people best."""

    pools_speakers = True

    channels: int = 0
    """The most directions. At 0, those of the background stay."""
    responses: str | None = None
    """A folder of rooms' impulse responses. Without one they are simulated, as `noises` are."""
    noises: str | None = None

    def __post_init__(self) -> None:
        self.check("channels", self.channels >= 0, "0 or more")

    def conditions(self) -> Conditions:
        return Conditions.of(self.responses, self.noises)

    def steps(self, speech: Labelled) -> int:
        return min(self.channels, 1)

    def step(self, training: Training, index: int) -> Report:
        encoder, scorer = supervectors_in(training.model)
        if training.augmented:  # The audio includes what validates, so that pass has none.
            copies = training.augmented(_MOST_SPEAKERS, self.conditions())
            moves = [each[1:] - each[0] for each in map(encoder, copies)]
            count = min(self.channels, len(moves) // _SPEAKERS_A_DIRECTION)
            scorer.update(channels=quantised(principal(torch.cat(moves), count)[0]))
        return {}
