# @package _global_
# The pretrained CAM++ encoder, scored by cosine. Nothing is trained.
defaults:
  - override /features: fbank

model:
  name: campplus
  stages: [campplus]
