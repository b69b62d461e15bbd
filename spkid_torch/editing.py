"""Changing who is enrolled without their audio. Each function also gives notes for the user."""

from collections.abc import Sequence
from dataclasses import replace

from spkid_torch import background
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.enrolment import changed, check_name
from spkid_torch.errors import require
from spkid_torch.scoring import for_telephone
from spkid_torch.storage import Band, Speaker, Stored

type Edited = tuple[Stored, list[str]]


def remove(stored: Stored, name: str, returning: bool = False) -> Edited:
    """Without this speaker or their name. One who is `returning` may leave the model empty."""
    alone = stored.names == [name] and not (returning or stored.model.independent)
    require(not alone, f"{name} is the model's only speaker; delete the file instead")
    bands = [b._replace(model=b.model.with_cohort_renamed(name, None)) for b in stored.bands]
    notes = []
    if name in stored.names:
        at = stored.names.index(name)
        bands = [Band(b.front_end, b.model.remove(at), b.calibrator.remove(at)) for b in bands]
    if name in stored.contributors:
        notes.append(
            f"{name}'s own statistics are gone, but the shared background or the other speakers'"
            " models were trained on their speech; train again without it to be rid of that too"
        )
    speakers = [each for each in stored.speakers if each.name != name]
    contributors = [each for each in stored.contributors if each != name or returning]
    after = replace(changed(stored, bands, speakers, notes), contributors=contributors)
    if speakers and stored.threshold() is not None and after.threshold() is None:
        notes.append("the model now has no threshold, and picks among a closed set; calibrate it")
    return after, notes


def rename(stored: Stored, old: str, new: str) -> Stored:
    require(bool(new), "a speaker's name is empty; give one")
    check_name(new)
    taken = new != old and new in {*stored.names, *stored.others}
    require(not taken, f"{new} is in the model already; if they are one person, merge them")
    bands = [b._replace(model=b.model.with_cohort_renamed(old, new)) for b in stored.bands]
    return replace(
        stored.with_bands(bands),
        speakers=[
            replace(each, name=new) if each.name == old else each for each in stored.speakers
        ],
        contributors=sorted(new if each == old else each for each in stored.contributors),
    )


def merge(
    stored: Stored, other: Stored, pairs: Sequence[tuple[int, str]], itself: bool = False
) -> Edited:
    """Add the `other` model's numbered speakers under these names, known or new."""
    require(
        itself or background.same_encoder(stored, other),
        "the two models have different encoders or backgrounds; enrol the audio instead",
    )
    speakers = {each.name: each for each in stored.speakers}
    owners = {digest: each.name for each in stored.speakers for digest in each.clips}
    taken = []
    for number, name in pairs:
        theirs, ours = other.speakers[number], speakers.get(name, Speaker(name, 0, []))
        if not itself and (shared := {owners[d] for d in theirs.clips if d in owners}):
            require(
                set(theirs.clips) <= set(ours.clips),
                f"{name} has audio that is enrolled here as {min(shared)}; remove one of them",
            )
            continue
        speakers[name] = Speaker(
            name, round(ours.seconds + theirs.seconds, 2), ours.clips + theirs.clips
        )
        taken.append((number, name))
    numbers = {name: number for number, name in enumerate(speakers)}
    moves, notes = [(number, numbers[name]) for number, name in taken], list[str]()
    bands = [
        ours._replace(model=ours.model.merge(theirs.model, moves, list(speakers)))
        for ours, theirs in zip(stored.bands, other.bands, strict=True)
    ]
    return changed(stored, bands, list(speakers.values()), notes), notes


def merge_speakers(stored: Stored, name: str, other: str) -> Edited:
    require(name != other, f"{name} and {other} are one speaker already")
    both, notes = merge(stored, stored, [(stored.names.index(other), name)], itself=True)
    contributors = sorted({name if each == other else each for each in stored.contributors})
    return remove(replace(both, contributors=contributors), other)[0], notes


def remove_clip(stored: Stored, digest: str, speech: Speech | None, extractor: Extractor) -> Edited:
    """`speech` is the clip's audio, for a model that keeps only each speaker's sum."""
    at, speaker = next((at, s) for at, s in enumerate(stored.speakers) if digest in s.clips)
    require(len(speaker.clips) > 1, f"that is {speaker.name}'s only clip; remove the speaker")
    bands, frames = [], 0.0
    for band in stored.bands:
        telephone = band is stored.telephone
        own = for_telephone(extractor, band) if telephone else extractor
        if speech and speech.narrowband and stored.telephone and not telephone:
            bands.append(band)
            continue
        bands.append(
            band._replace(
                model=band.model.remove_clip(at, digest, own.frames([speech]) if speech else None)
            )
        )
        frames = float(band.model.roster().frames[at] - bands[-1].model.roster().frames[at])
    seconds = round(speaker.seconds - frames * stored.front_end.hop_seconds, 2)
    speakers, notes = list(stored.speakers), list[str]()
    speakers[at] = Speaker(
        speaker.name, seconds, [each for each in speaker.clips if each != digest]
    )
    return changed(stored, bands, speakers, notes), notes
