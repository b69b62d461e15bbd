# LibriSpeech. Each chapter is a session.
_target_: spkid_torch.corpora.librispeech.read
path: ???
subsets: null  # Such as [dev-clean, test-clean]. null reads all that is under the path.
download: false  # Fetch the missing subsets, or dev-clean if none is named.
