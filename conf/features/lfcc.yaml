# Linear-frequency cepstra, whose filters are as fine in the treble as in the bass.
defaults: [fan_rosca, _self_]
linear: true
