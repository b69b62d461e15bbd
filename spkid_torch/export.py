"""One ONNX graph from a waveform to its scores."""

import io
import json
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spkid_torch.audio.speech import PEAK
from spkid_torch.errors import SpkidError, require
from spkid_torch.files import atomic
from spkid_torch.storage import Stored


class _Graph(torch.nn.Module):
    def __init__(self, stored: Stored) -> None:
        super().__init__()
        self.front_end, self.model = deepcopy(stored.front_end).cpu(), deepcopy(stored.model).cpu()

    def forward(self, waveform: Tensor) -> Tensor:
        centred = waveform[0] - waveform.mean()
        frames = self.front_end.exportable(centred * (PEAK / centred.abs().max().clamp_min(1e-9)))
        return self.model.normalised(self.model.exportable(frames))


def export(stored: Stored, path: Path) -> None:
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise SpkidError("exporting needs onnx; install the onnx extra") from error
    threshold, rate, content = stored.threshold(), stored.front_end.sample_rate, io.BytesIO()
    require(
        bool(stored.model.roster().frames.all()),
        "the graph is for wideband audio; enrol some for each speaker who has only calls",
    )
    example = torch.randn(1, 3 * rate + 777, generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        (graph := _Graph(stored))(example)  # Makes what the model derives, outside the trace.
        options: dict[str, Any] = {"input_names": ["waveform"], "output_names": ["scores"]}
        options |= {"dynamic_axes": {"waveform": {1: "samples"}}, "opset_version": 17, "f": content}
        # The tracing exporter, since the newer one is slow for a network of so many layers.
        torch.onnx.export(graph, (example,), dynamo=False, **options)
    model = onnx.load_from_string(content.getvalue())
    facts = {"names": stored.names, "threshold": threshold, "sample_rate": rate}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    with atomic(path) as file:
        file.write(model.SerializeToString())
