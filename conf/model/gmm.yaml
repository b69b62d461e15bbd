# @package _global_
defaults:
  - vq
  - override /features: htk
  - _self_
model:
  name: gmm
  stages: [lbg, em]
  em_iterations: 10
  floor: 0.1  # For every stage. model.em.floor or model.mmd.floor sets it for one.
