# @package _global_
defaults:
  - override /features: supervector

model:
  name: supervector
  stages: [ubm, map, channel]
  # A stream a column: its share of the cepstra and of the deltas, and of the mean that CMN removes.
  cepstra: [0.5, 0.75, 1.0]
  deltas: [0.5, 0.75, 0.0]
  cmn: [0.7, 0.7, 0.4]
  size: 256
  split_iterations: 4
  start_frames: 100000.0
  relevance: 16.0
  nuisances: 48
  cohort: 256
  channels: 0  # Directions of echo and noise to learn, for a background that others enrol on.
  responses: null  # Folders of real rooms and sounds to learn them from. null simulates them.
  noises: null
