# Source-filter voices, for trying the tools. Accuracy on them says nothing about real speech.
_target_: spkid_torch.corpora.synthetic.read
path: null  # Only so that a forgotten data=folder gets a clear message.
store: ${cache}/synthetic
speakers: 20
clips: 10  # For each speaker.
seconds: 3
seed: 0
