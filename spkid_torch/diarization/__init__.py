"""Who spoke when: cluster the voices first, then name each cluster on its speech."""

from spkid_torch.diarization.turns import Turn, by_channel, diarize, with_guests_named

__all__ = ["Turn", "by_channel", "diarize", "with_guests_named"]
