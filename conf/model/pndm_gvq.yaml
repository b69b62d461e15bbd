# @package _global_
defaults: [pndm, gvq, _self_]
model:
  name: pndm_gvq
  stages: [lbg, pndm, gvq, pndm]
  alpha: 0.08
