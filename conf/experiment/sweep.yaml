# @package _global_
# What the experiments share. They report test accuracy only, so they skip the validation pass.
validate: false
hydra:
  mode: MULTIRUN
