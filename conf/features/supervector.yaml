# Many cepstra with their mean left in: each of the model's streams takes what it needs of both.
defaults: [fan_rosca, _self_]
dim: 82
frame_seconds: 0.025
hop_seconds: 0.01
mean_removal: 0.0
energy: true
longest_pause: 0.5
speech_margin: 0.3
