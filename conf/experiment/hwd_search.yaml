# @package _global_
# Fan and Rosca's search for c(S, D), with their single ramp. The report lists each c.
defaults:
  - sweep
  - override /data: timit_development
  - override /model: hwd
  - _self_
model:
  ramps: 1
hydra:
  sweeper:
    params:
      model.size: 16,32,64
      features.dim: 30,40,50,60,70,80,90
