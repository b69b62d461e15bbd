tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null  # The run's folder.
  name: ""
  version: ""
  default_hp_metric: false
