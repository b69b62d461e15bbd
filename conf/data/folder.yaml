# A folder for each speaker, in which each subfolder is a session.
_target_: spkid_torch.corpora.folder.read
path: ???
pattern: null  # Such as '{digit}_{speaker}_{take}', to take the speaker from the files' names.
