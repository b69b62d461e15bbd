# @package _global_
# Hong and Kwong's Table 2. They name no sentences, so the seed draws them.
defaults:
  - sweep
  - override /data: timit_dr1
  - _self_
hydra:
  sweeper:
    params:
      model: gmm,gmm_mmd
      split.train: 2,3,4,5,6,7,8
      seed: 0,1,2
