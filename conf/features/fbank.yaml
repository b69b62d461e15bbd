# Kaldi's log filter banks, of the speech alone.
defaults: [fan_rosca, _self_]
dim: 80
frame_seconds: 0.025
hop_seconds: 0.01
low_hz: 20.0
mean_removal: 0.0
derivatives: 0
speech_margin: 0.2
dct: false
kaldi: true
