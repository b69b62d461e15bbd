"""The kernels fused in Triton, for NVIDIA GPUs from Ampere on. Nothing here waits for the device.

In `score` and `accumulate`, loops whose bounds vary are `while` loops, because Triton 3.6's
interpreter cannot run such a `for` under NumPy 2.4.
"""

from spkid_torch.kernels.torch_backend import nearest
from spkid_torch.kernels.triton_accumulate import accumulate
from spkid_torch.kernels.triton_campplus import campplus
from spkid_torch.kernels.triton_score import score

__all__ = ["accumulate", "campplus", "nearest", "score"]
