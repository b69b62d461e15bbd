# @package _global_
# What the experiments share. They report test accuracy only, so they skip the rehearsal.
rehearse: false
hydra:
  mode: MULTIRUN
