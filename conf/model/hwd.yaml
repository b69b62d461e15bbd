# @package _global_
defaults: [vq, _self_]
model:
  name: hwd
  stages: [lbg, hwd]
  c: search  # Or a number, or paper.
  ramps: 2  # Paper: 1.
