# @package _global_
model:
  name: moments
  stages: [encoder]
  encoder:
    _target_: spkid_example.Moments
    weight: 1.0
