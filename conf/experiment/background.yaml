# @package _global_
# A supervector background for others to enrol on.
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
  nuisances: 20
