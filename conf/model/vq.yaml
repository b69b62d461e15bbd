# @package _global_
model:
  name: vq
  stages: [lbg]
  size: 16  # S
  kmeans_iterations: 20
  tolerance: 0.001
