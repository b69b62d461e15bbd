"""From files to names, through `Identifier`."""

from collections.abc import Iterator

import numpy as np
import soundfile

from experiments.benchmark.features import by_librosa
from experiments.benchmark.race import Result, fastest
from experiments.benchmark.scoring import as_sklearn, by_sklearn
from experiments.benchmark.speech import Corpus, Shape
from experiments.timing import timed
from spkid_torch import MFCC, FeatureSettings, Frames, Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.calibration import Calibrator
from spkid_torch.gmm.em import EM
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.storage import Speaker, Stored
from spkid_torch.vq.lbg import LBG


def _accuracies(clips: list[Clip], *answers: list[str]) -> str:
    shares = [
        np.mean([c.speaker == n for c, n in zip(clips, names, strict=True)]) for names in answers
    ]
    return f"{len(clips)} clips; accuracy {shares[0]:.1%} against {shares[1]:.1%}"


def identify(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    """Each side's mixtures are fitted to its own features, before the clock starts."""
    (training, testing) = corpus.clips()
    settings = FeatureSettings.htk()
    speech = corpus.real(36)[0]
    names = sorted({clip.speaker for clip in training})

    def features(clips: list[Clip]) -> Frames:
        waveforms = (soundfile.read(clip.path, dtype="float32")[0] for clip in clips)
        return Frames.pack([by_librosa(waveform, settings) for waveform in waveforms])

    model, other = (
        run([LBG(), EM()], Training(s))
        for s in (speech, Labelled(features(training), speech.labels))
    )
    speakers = [Speaker(name, 0, []) for name in names]
    identifier = Identifier(Stored(MFCC(settings), model, Calibrator(), speakers, {}), "cpu")
    mixtures = as_sklearn(other)
    peers = {
        f"librosa and scikit-learn by {n}": lambda clips, n=n: [
            names[best]
            for at in range(0, len(clips), n)
            for best in by_sklearn(features(clips[at : at + n]), mixtures).argmax(1)
        ]
        for n in (8, 32)
    }
    ours, matches = timed(lambda: identifier.identify([clip.path for clip in testing]))
    peer, theirs, answers = fastest(peers, testing[:32], testing)
    shape = _accuracies(testing, [match.speaker for match in matches], answers)
    yield Result("Identifier.identify, files to names", shape, ours, peer, theirs)
