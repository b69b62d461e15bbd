# TIMIT, as SPHERE or converted. null selects everything.
_target_: spkid_torch.corpora.timit.read
path: ???
sections: null  # Of [TRAIN, TEST].
dialects: null  # Of [DR1, ..., DR8].
sentences: null  # Of [SA, SX, SI].
speakers: null  # How many to draw, by the seed below.
seed: 0
test_sentences: null  # Such as [SA]: those test and the others train. null leaves it to `split`.
words: null  # Such as [she, had]: train on these, cut from SA1 and SA2, and test the other sentences.
