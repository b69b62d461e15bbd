# @package _global_
# Hong and Kwong's Figure 3. On another corpus, run all_speakers on each part of it.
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
      data.dialects: DR1,DR2,DR3,DR4,DR5,DR6,DR7,DR8
