# @package _global_
defaults: [gmm, _self_]
model:
  name: gmm_mmd
  stages: [lbg, em, mmd]
  iterations: 8
  rule: weighted  # Paper: top, or threshold.
  eta: 0.03  # η
  competitors: 10
  shortlist: 32  # Paper: null.
  threshold: 5.0
  segment: 100  # Frames. Paper: null.
  update: means  # Paper: all, or gradient.
  own_weight: 1.3  # Paper: speakers.
  smoothing: 3.0  # Paper: 0.
  rate: 1.0  # ε, for update=gradient.
