# @package _global_
defaults: [pndm, gvq, _self_]
model:
  name: pndm_gvq
  stages: [lbg, pndm, gvq, pndm]
  alpha: 0.08
  group: 2
  epsilon: 0.3
  margin: 0.15
  passes: 3.0
