"""Hydra takes plug-ins from this namespace only."""

from spkid_torch.training import sweeper


class MethodSweeper(sweeper.MethodSweeper):
    pass
