# Fan and Rosca: D/2 + 1 filters, c0 dropped, the mean removed, deltas appended.
_target_: spkid_torch.features.MFCC
dim: 40  # D
sample_rate: 16000
frame_seconds: 0.032
hop_seconds: 0.016
preemphasis: 0.97
power: true
min_filters: 4
low_hz: 0.0
high_hz: null
lifter: 0.0
mean_removal: 1.0
energy: false
derivatives: 1
longest_pause: null
speech_margin: null
dct: true
kaldi: false
linear: false
