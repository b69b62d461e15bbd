# @package _global_
# The background in spkid_torch/background, whose NOTICE has the commands.
defaults:
  - override /data: folder
  - override /model: supervector
  - _self_
split:
  test: 0
validate: false
background: null
model:
  channels: 40
  nuisances: 20  # With the channels, as many directions as fit in 5 MB.
