# @package _global_
# Optuna searches GVQ's settings for the best validation accuracy. Needs the `sweeps` extra.
defaults:
  - override /hydra/sweeper: optuna
hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0  # A failed trial is logged, and the search goes on.
    sampler:
      seed: 0
    params:
      model.alpha: tag(log, interval(0.01, 0.4))
      model.margin: interval(0.0, 0.3)
