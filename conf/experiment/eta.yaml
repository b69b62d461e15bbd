# @package _global_
# MMD's weighting of competitors.
defaults:
  - sweep
  - override /data: timit
  - override /model: gmm_mmd
  - _self_
split:
  train: 3
hydra:
  sweeper:
    params:
      model.eta: 0.001,0.003,0.01,0.03,0.1,0.3,1.0
