"""MAP adaptation of the background to each speaker, and what their scores are normalised by."""

from dataclasses import dataclass

import torch

from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.models import Supervectors
from spkid_torch.models.supervectors import quantised


@dataclass(frozen=True)
class MAP(Stage):
    """Enrols the training speakers, who also become the cohort."""

    name = "map"

    relevance: float = 8.0
    nuisances: int = 64
    cohort: int = 256

    def step(self, training: Training, index: int) -> Report:
        speech = training.speech
        model = Supervectors.bare(training.current(Supervectors).streams, self.relevance)
        model = model.enrolled(speech.frames, speech.labels)
        owners = torch.arange(min(self.cohort, model.speakers), device=model.sums.device)
        cohort = quantised(model.prepared().voices[owners])
        training.model = model.changed(cohort=cohort, owners=owners)
        return {}
