"""Models with nobody enrolled: the pretrained encoder, or a supervector's background.

A background is a UBM with its NAP directions and cohort. NOTICE credits the shipped ones' speech.
"""

import json
import logging
from dataclasses import replace
from pathlib import Path

import torch

from spkid_torch import storage
from spkid_torch.audio.clips import Location, as_path
from spkid_torch.calibration import Calibrator, Fitted
from spkid_torch.embedding import CAMPlusPlus, EmbeddingModel, Encoder
from spkid_torch.embedding.onnx import OnnxEncoder
from spkid_torch.embedding.scoring import Centred, Cosine
from spkid_torch.errors import SettingError, SpkidError, explained, require
from spkid_torch.features import MFCC, FeatureSettings, FrontEnd
from spkid_torch.models.recipe import Recipe
from spkid_torch.parts import under
from spkid_torch.storage import Band, Stored
from spkid_torch.weights import WeightsError

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("librispeech.safetensors")
TELEPHONE = SHIPPED.with_stem("telephone")
CENTRE = SHIPPED.with_name("telephone_centre.json")
"""CAM++'s mean embedding of telephone speech."""

MODELS = "campplus", "supervector"


def new(
    model: str | None = None, base: Location | None = None, encoder: Location | None = None
) -> Stored:
    """By default CAM++ or, where its weights cannot be had, the supervector."""
    require(model in (None, *MODELS), f"model={model}: choose {' or '.join(MODELS)}")
    given = [each for each in (model == "campplus" or None, base, encoder) if each is not None]
    require(
        len(given) < 2 and not (model and encoder),
        "give one of a model, a background and an encoder",
    )
    if encoder is not None:
        with explained():
            network, features = OnnxEncoder.read(as_path(encoder))
        return _on_encoder(network, FeatureSettings.fbank(**features))
    if base is None and model != "supervector":
        try:
            return _campplus()
        except WeightsError as error:
            if model:
                raise
            hint = "spkid download says how to get CAM++"
            log.warning("Using the less accurate supervector model, since %s; %s.", error, hint)
    return load(SHIPPED if base is None else base)


def _campplus() -> Stored:
    stored = _on_encoder(encoder := CAMPlusPlus(), FeatureSettings.fbank())
    centred = Centred(torch.tensor(json.loads(CENTRE.read_bytes()), dtype=torch.float32))
    band = Band(
        stored.front_end, EmbeddingModel(encoder, centred), Fitted.shipped("campplus-telephone")
    )
    return replace(stored, telephone=band)


def _on_encoder(encoder: Encoder, features: FeatureSettings) -> Stored:
    front_end, name = MFCC(features), encoder.type_name
    band = Band(front_end, EmbeddingModel(encoder, Cosine()), Calibrator())
    model, recipe = EmbeddingModel(encoder, Cosine()), {"name": name, "stages": [name]}
    telephone = band if features.sample_rate > 8000 else None
    return Stored(front_end, model, encoder.calibrator(), [], recipe, telephone=telephone)


def load(path: Location = SHIPPED) -> Stored:
    """Any embedding model, without its enrolled speakers."""
    stored = storage.load(path)
    bands = [*stored.bands, *(storage.load(TELEPHONE).bands if path == SHIPPED else [])]
    try:
        bands = [Band(b.front_end, b.model.emptied(), b.calibrator.built_in()) for b in bands]
    except SpkidError as error:
        raise SettingError(f"{path}: {error}") from None
    if path == SHIPPED:
        names = "supervector", "supervector-telephone"
        bands = [
            b._replace(calibrator=Fitted.shipped(n)) for b, n in zip(bands, names, strict=True)
        ]
    trained = [each.clips for each in stored.speakers if each.name in stored.contributors]
    clips = sorted(set(stored.background_clips).union(*trained))
    return replace(stored.with_bands(bands), speakers=[], background_clips=clips)


def for_training(choice: str | None, front_end: FrontEnd, recipe: Recipe) -> Stored | None:
    """`choice` is a path, None, or `auto` for the shipped background where it fits."""
    pooling = [stage for _, stage in recipe.stages if stage.pools_speakers]
    if choice is None or (choice == "auto" and not pooling):
        return None
    require(bool(pooling), f"background={choice}: only model=supervector starts from one")
    stored = load(SHIPPED if choice == "auto" else choice)
    ours, theirs = (
        {**each.summary(), "speech_margin": 0} for each in (front_end, stored.front_end)
    )
    fits = ours == theirs and any(stage.starts_from(stored.model) for stage in pooling)
    require(
        fits or choice == "auto",
        f"background={choice}: has other features, streams or size; give the settings that"
        " spkid info --json shows for it",
    )
    return stored if fits else None


def same_encoder(one: Stored, other: Stored) -> bool:
    """Whether the two give the same embeddings."""
    ours, theirs = (
        [
            (b.front_end.summary(), storage.checksum("", under("encoder", b.model.state_dict())))
            for b in each.bands
        ]
        for each in (one, other)
    )
    return ours == theirs
