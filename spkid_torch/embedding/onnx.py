"""A WeSpeaker or 3D-Speaker encoder, in the ONNX form that sherpa-onnx publishes."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from spkid_torch.embedding.encoder import Encoder
from spkid_torch.embedding.model import PIECE
from spkid_torch.errors import ModelFileError, SpkidError, in_brief
from spkid_torch.frames import Frames


class OnnxEncoder(Encoder, name="onnx"):
    """Holds the graph's bytes, and runs it on the CPU a clip at a time, since it has no masks."""

    longest = PIECE
    graph: Tensor

    def __init__(self, graph: Tensor) -> None:
        super().__init__()
        self.register_buffers(graph=graph)

    @classmethod
    def read(cls, path: Path) -> tuple[Self, dict[str, int]]:
        """The encoder, and the `dim` and `sample_rate` of the filter banks that it takes."""
        content = bytearray(path.read_bytes() or b"\0")
        encoder = cls(torch.frombuffer(content, dtype=torch.uint8))
        try:
            session = encoder.derived(encoder._session)
        except ModelFileError as error:
            raise ModelFileError(f"{path}: {error}") from error
        facts, inputs = session.get_modelmeta().custom_metadata_map, session.get_inputs()
        known = facts.get("framework", "wespeaker") in ("wespeaker", "3d-speaker")
        if not known or [len(each.shape) for each in inputs] != [3]:
            raise ModelFileError(f"{path}: is not a WeSpeaker or 3D-Speaker encoder; give one")
        dim = inputs[0].shape[2] if isinstance(inputs[0].shape[2], int) else 80
        return encoder, {"dim": dim, "sample_rate": int(facts.get("sample_rate", 16000))}

    def forward(self, frames: Frames) -> Tensor:
        session = self.derived(self._session)
        name, clips = session.get_inputs()[0].name, frames.centred().to("cpu").unpack()
        rows = [torch.from_numpy(session.run(None, {name: c[None].numpy()})[0]) for c in clips]
        return torch.cat(rows).flatten(1).to(frames.device)

    def _session(self) -> Any:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise SpkidError("an ONNX encoder needs onnxruntime; install the onnx extra") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            return onnxruntime.InferenceSession(self.graph.cpu().numpy().tobytes(), options)
        except Exception as error:  # Its errors share no other class.
            raise ModelFileError(f"is not an ONNX graph ({in_brief(error)})") from error
