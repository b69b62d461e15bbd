# @package _global_
# Hong and Kwong's 630 speakers with three training sentences.
defaults:
  - sweep
  - override /data: timit
  - _self_
split:
  train: 3
hydra:
  sweeper:
    params:
      model: gmm,gmm_mmd
