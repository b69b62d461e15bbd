# @package _global_
defaults: [vq, _self_]
model:
  name: pndm
  stages: [lbg, pndm]
  shrinkage: 20.0  # Paper: 0.
