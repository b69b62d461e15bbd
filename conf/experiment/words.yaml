# @package _global_
# Hong and Kwong's Table 1, where 0 iterations are ML. TensorBoard has their Figures 1 and 2.
defaults:
  - sweep
  - override /data: timit_words
  - override /model: gmm_mmd_paper
  - _self_
model:
  size: 8
hydra:
  sweeper:
    params:
      model.rule: top,threshold
      model.iterations: 0,4
