# Hong and Kwong: HTK's cepstra with deltas and accelerations.
defaults: [fan_rosca, _self_]
dim: 36  # D
frame_seconds: 0.025
hop_seconds: 0.01
power: false
min_filters: 26
lifter: 22.0
mean_removal: 0.0
derivatives: 2
