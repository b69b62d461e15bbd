"""Clips with their scores."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from torch import Tensor

from spkid_torch.errors import CorpusError, abridged


class Scored(NamedTuple):
    """Clips' scores, on the CPU."""

    scores: Tensor
    """`(clips, speakers)`, as the models give them."""
    seconds: Tensor
    """`(clips,)`: how much speech each holds."""
    telephone: Tensor
    """`(clips, speakers)`: which scores are the telephone band's."""
    mixed: Tensor
    """`(clips,)`: which plainly hold several voices, where that was looked for."""


class UniqueClips(NamedTuple):
    """Clips, each once, with their raw scores."""

    scored: Scored
    names: list[str]
    digests: list[str]
    speakers: list[str]
    """Whose each clip is. A stranger has no name."""
    warnings: list[str]

    @classmethod
    def once_each(
        cls, scored: Scored, names: list[str], digests: list[str], speakers: Sequence[str]
    ) -> Self:
        """Leave out copies, which would pass for more evidence than they are."""
        speakers, firsts, copies = speakers or [""] * len(names), dict[str, int](), []
        for row, digest in enumerate(digests):
            if speakers[first := firsts.setdefault(digest, row)] != speakers[row]:
                raise CorpusError(f"{names[row]}: copies {names[first]}, under another name")
            copies += [names[row]] * (first != row)
        rows = list(firsts.values())
        kept = ([each[row] for row in rows] for each in (names, digests, speakers))
        warnings = [f"repeated audio counts once: {abridged(copies)}"] * bool(copies)
        return cls(
            Scored(*(each[rows] for each in scored)), next(kept), next(kept), next(kept), warnings
        )
