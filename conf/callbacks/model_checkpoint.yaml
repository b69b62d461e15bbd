# Keeps a Lightning checkpoint of the finished run, for SpeakerModule.load_from_checkpoint.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: null  # checkpoints/ in the run's folder.
