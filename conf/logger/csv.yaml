csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: null  # The run's folder.
  name: csv
