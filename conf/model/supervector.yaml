# @package _global_
defaults:
  - override /features: supervector

model:
  name: supervector
  stages: [background, map]
  # A stream a column: its share of the cepstra and of the deltas, and of the mean removed.
  cepstra: [0.5, 0.75, 1.0]
  deltas: [0.5, 0.75, 0.0]
  removal: [0.7, 0.7, 0.4]
  size: 256
  split_iterations: 4
  start_frames: 100000.0
  relevance: 16.0
  nuisances: 48
  cohort: 256
