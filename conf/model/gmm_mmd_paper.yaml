# @package _global_
# MMD as Hong and Kwong ran it.
defaults: [gmm_mmd, _self_]
model:
  name: gmm_mmd_paper
  iterations: 5
  rule: top
  eta: 1.0
  competitors: 64
  shortlist: null
  segment: null
  update: all
  own_weight: speakers
  smoothing: 0.0
