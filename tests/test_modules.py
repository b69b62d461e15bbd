"""The feature and model modules in plain PyTorch."""

import onnxruntime
import pytest
import torch
from support import assert_close

from spkid_torch import Frames, Identifier, SpkidError
from spkid_torch.corpora import synthetic
from spkid_torch.parts import rebuilt


def frames_for(identifier, seconds=1):
    return identifier.mfcc(
        torch.stack([torch.from_numpy(synthetic.waveform(i, 9, seconds)) for i in range(3)])
    )


@pytest.mark.parametrize("recipe", ["hwd", "gmm", "supervector"])
def test_state_dict_and_to(trained, device, recipe):
    identifier = Identifier.load(trained(recipe), device="cpu")
    frames, state = frames_for(identifier), identifier.model.state_dict()
    expected = identifier.model(frames)
    flipped = ("codes", "means", "statistics")
    changed = {k: v.flip(0) if k in flipped else v.clone() for k, v in state.items()}
    other = rebuilt(identifier.model.description(), changed)
    assert not other(frames).allclose(expected)
    other.load_state_dict(state)
    assert_close(other.to(device)(frames.to(device)), expected, 1e-3)


def test_a_supervector_takes_a_batch_but_does_not_export(trained):
    identifier = Identifier.load(trained("supervector"), device="cpu")
    frames = identifier.mfcc([synthetic.waveform(0, 9, 1), synthetic.waveform(1, 9, 1)])
    batch = torch.stack(frames.unpack())
    assert_close(identifier.model(batch), identifier.model(frames))
    with pytest.raises(SpkidError, match="only codebooks and mixtures"):
        torch.export.export(identifier.model, (batch,))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("recipe", ["pndm", "gmm"])
def test_export_and_onnx(trained, tmp_path, recipe):
    identifier = Identifier.load(trained(recipe), device="cpu")
    model, example = identifier.model.eval(), torch.stack(frames_for(identifier).unpack())
    free = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    program = torch.export.export(model, (example,), dynamic_shapes=(free,))
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    other = torch.stack(frames_for(identifier, seconds=2).unpack()[:2])
    expected = model(Frames.pack(other.unbind()))
    assert_close(program.module()(other), expected, 1e-3)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"frames": other.numpy()})[0], expected, 1e-3)
