# @package _global_
# Fan and Rosca's Table 1.
defaults:
  - sweep
  - override /data: timit_test
  - _self_
hydra:
  sweeper:
    params:
      model: vq,hwd,pndm,gvq,hwd_gvq,pndm_gvq
      model.size: 16,32,64
      features.dim: 30,40,50,60,70,80,90
