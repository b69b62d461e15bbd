# A folder with wav.scp, utt2spk and, optionally, segments.
_target_: spkid_torch.corpora.kaldi.read
path: ???
