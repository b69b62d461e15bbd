"""How files and speakers are printed, so that no two of them look the same."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import click

from spkid_torch.report.runs import UNKNOWN

type Names = Mapping[str | None, str]
"""What to print for each speaker, and for None, a stranger."""


def names(speakers: Sequence[str]) -> Names:
    """Training takes a speaker called `unknown`, as some corpora have one."""
    shown = {name: name + " (enrolled)" * (name.casefold() == UNKNOWN) for name in speakers}
    return {None: UNKNOWN, **shown}  # type: ignore[dict-item]


def rttm_names(speakers: Sequence[str]) -> Names:
    return {None: UNKNOWN, **_fields({name: name for name in speakers}, {UNKNOWN})}  # type: ignore[dict-item]


def rttm_files(paths: Sequence[str]) -> dict[str, str]:
    """A file's id is its stem or, where others share that, its path."""
    shown = {path: Path(click.format_filename(path)) for path in paths}
    stems = Counter(each.stem for each in shown.values())
    folders = {p: each.parent.parts if stems[each.stem] > 1 else () for p, each in shown.items()}
    return _fields({p: "_".join([*folders[p], shown[p].stem]).lstrip("/") for p in shown}, set())


def _fields(texts: Mapping[str, str], taken: set[str]) -> dict[str, str]:
    """The texts without spaces, which part RTTM's fields, and numbered where they then collide."""
    plain = {key: "_".join(text.split()) or "_" for key, text in texts.items()}
    fields, wanted = {}, set(plain.values())
    for key in sorted(texts, key=lambda key: plain[key] != texts[key]):  # Unchanged ones first.
        field = plain[key]
        if field in taken:
            numbered = (f"{plain[key]}_{number}" for number in count(2))
            field = next(each for each in numbered if each not in taken and each not in wanted)
        fields[key] = field
        taken.add(field)
    return fields
