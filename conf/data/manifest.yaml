# A CSV with the columns path and speaker, and optionally session, split, start and end.
_target_: spkid_torch.corpora.manifest.read
path: ???
