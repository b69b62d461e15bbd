# @package _global_
defaults: [vq, _self_]
model:
  name: gvq
  stages: [lbg, gvq]
  alpha: 0.2  # α
  schedule: linear  # Or constant.
  group: 4  # N
  window: 0.3  # W
  epsilon: 0.1  # ε
  margin: 0.12  # Paper: 0.
  passes: 8.0
  batch: null  # Groups a step. Paper: 1.
  pool: 1024  # Speakers a step. Paper: null, for all.
  early: 0.75  # The share of the steps that take a third of the pool. Paper: 0.
