"""Errors that a user can mend. The commands print them as one line, without a traceback."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_MOST_LISTED = 5


class SpkidError(Exception):
    """A mistake in the input or the settings. The message names the cause and the remedy.

    It may be given several messages, which `args` keeps.
    """

    @property
    def lines(self) -> list[str]:
        """A line for each message, but one for many that have the same cause."""
        by_cause = defaultdict(list)
        for message in map(str, self.args):
            # The cause follows the last name, and may differ in its paths and numbers.
            by_cause[re.sub(r"\S*[\d/]\S*", "", message.rpartition(": ")[2])].append(message)
        lines = []
        for alike in by_cause.values():
            counted = f"{alike[0]} (and {len(alike) - 1:,} more like it)"
            lines += alike if len(alike) <= _MOST_LISTED else [counted]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines)


class AudioError(SpkidError):
    """A clip that cannot be read or judged. The message begins with the clip's name."""


class TooLittleSoundError(AudioError):
    """A clip that is digital silence, too short, or without speech."""


class CorpusError(SpkidError):
    """A list or folder of clips that cannot be used."""


class ModelFileError(SpkidError):
    """A model file that cannot be opened."""


class SettingError(SpkidError, ValueError):
    """A setting that is impossible, alone or for this speech."""


def require(condition: bool, message: str) -> None:
    """Raise a `SettingError` unless the condition holds."""
    if not condition:
        raise SettingError(message)


@contextmanager
def explained() -> Iterator[None]:
    """Turn the system's refusals, such as a full disk under a library, into a `SpkidError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise SpkidError(f"{place}{error.strerror or error}") from error


def in_brief(error: BaseException) -> str:
    """Another library's error in one line. Triton's compiler gives the cause after the source."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed"
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1 if type(error).__name__ == "CompilationError" else 0].strip()
    return f"{type(error).__name__}: {line[:200]}" if line else type(error).__name__


def abridged(names: Sequence[object]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(str, names[:_MOST_LISTED])) + more
