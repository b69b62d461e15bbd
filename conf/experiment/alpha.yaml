# @package _global_
# GVQ's learning rate.
defaults:
  - sweep
  - override /data: timit_test
  - _self_
hydra:
  sweeper:
    params:
      model: gvq,hwd_gvq,pndm_gvq
      model.alpha: 0.01,0.02,0.04,0.08,0.2,0.4
