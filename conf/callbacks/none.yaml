# No callbacks but the run's own checkpoints and bars.
