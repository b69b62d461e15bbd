# Ends the recipe where the validation accuracy has stopped rising. The final pass runs as far.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: validation/accuracy
  mode: max
  patience: 4
  check_on_train_epoch_end: false
