defaults:
  - _self_
  - data: synthetic
  - features: fan_rosca
  - model: pndm_gvq
  - trainer: default
  - logger: tensorboard
  - callbacks: none
  - experiment: null
  - override hydra/job_logging: plain
  - override hydra/help: spkid

# Counts or fractions of each speaker's clips; null is the rest. With both null, the corpus's own
# split is used, or a fifth is tested if it has none.
split:
  train: null
  test: null
  folds: null  # In their place: so many folds, of which `fold` is tested, from 0.
  fold: 0

# Conditions are clean, short, noise, room, telephone, no_bass and anywhere.
test:
  conditions: [clean]
augment: []  # Conditions, each of which adds a copy of every training clip.
conditions:
  seconds: 1.0  # Of short.
  snr: 15.0  # Decibels, of noise and room.
  rooms: null  # Folders of impulse responses and of sounds. null simulates them.
  sounds: null

logger: {}
callbacks: {}

seed: 0
channel: null  # Use one channel, counted from 0. null mixes them.
shortest: 0.25  # The fewest seconds of sound in a usable clip.
skip_bad: false  # Leave unusable clips out and list them, rather than stop.
held_out: 0.2  # The share of the training clips that validates.
validate: true  # First train without those, for a validation accuracy. false halves the time.
background: auto  # For model=supervector: a model file, null, or auto for the shipped one.
backend: fastest  # Or torch, numba, triton.
checkpoint_seconds: 30
cache: ${oc.env:SPKID_CACHE,'~/.cache/spkid_torch'}

hydra:
  callbacks:
    expand_home:
      _target_: spkid_torch.training.overrides.ExpandHome
    method_sweeper:
      _target_: spkid_torch.training.sweeper.UseMethodSweeper
  job:
    name: train
  run:
    dir: outputs/${run_name:}
  sweep:
    dir: multirun/${sweep_name:}
    subdir: ${run_name:}
