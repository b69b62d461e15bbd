# @package _global_
# The background in spkid_torch/background, whose NOTICE has the commands.
defaults:
  - override /data: folder
  - override /model: supervector
  - _self_
split:
  test: 0
rehearse: false
background: null
rooms: 40
model:
  nuisances: 20  # With the rooms, as many directions as fit in 5 MB.
