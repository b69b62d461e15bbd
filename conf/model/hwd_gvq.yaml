# @package _global_
defaults: [hwd, gvq, _self_]
model:
  name: hwd_gvq
  stages: [lbg, hwd, gvq]
