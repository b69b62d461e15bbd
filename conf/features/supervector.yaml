# Many cepstra with their mean left in: each of the model's streams takes what it needs of both.
_target_: spkid_torch.features.MFCC
dim: 82
sample_rate: 16000
frame_seconds: 0.025
hop_seconds: 0.01
preemphasis: 0.97
power: true
min_filters: 4
low_hz: 0.0
high_hz: null
lifter: 0.0
mean_removal: 0.0
energy: true
derivatives: 1
longest_pause: 0.5
speech_margin: 0.3
