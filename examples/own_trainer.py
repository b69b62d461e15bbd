"""Train in a Lightning `Trainer` of your own: `python examples/own_trainer.py VOICES`.

VOICES is a folder with a folder a speaker, or a manifest.
"""

import sys

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from spkid_torch import SpeakerDataModule, SpeakerModule

data = SpeakerDataModule(sys.argv[1], test=0.2)
module = SpeakerModule("gmm_mmd", size=8, em={"floor": 0.05}, mmd={"floor": 0.2})
checkpoint = ModelCheckpoint("outputs/own")
trainer = L.Trainer(max_epochs=1, devices=1, logger=CSVLogger("outputs"), callbacks=[checkpoint])
trainer.fit(module, data)
trainer.validate(module, data)
trainer.test(module, data)

restored = SpeakerModule.load_from_checkpoint(checkpoint.best_model_path)
restored.identifier().save("outputs/own/model.safetensors")
