"""CAM++'s published weights, with every batch norm folded into a neighbouring product."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from spkid_torch.kernels.torch_campplus import BLOCKS
from spkid_torch.parts import Part


class Folded(Part, name="campplus weights"):
    """The checkpoint's numbers, with like layers stacked."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        self.register_buffers(**tensors)

    def arguments(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    @classmethod
    def of(cls, state: Mapping[str, Tensor]) -> Self:
        """From the makers' state dict."""

        def affine(name: str) -> tuple[Tensor, Tensor]:
            scale = state.get(f"{name}.weight", 1) * (state[f"{name}.running_var"] + 1e-5).rsqrt()
            return scale, state.get(f"{name}.bias", 0) - scale * state[f"{name}.running_mean"]

        def then_norm(layer: str, norm: str) -> tuple[Tensor, Tensor]:
            scale, shift = affine(norm)
            return (state[f"{layer}.weight"].movedim(0, -1) * scale).movedim(-1, 0), shift

        def after_relu(norm: str, weight: Tensor, bias: Tensor | float) -> tuple[Tensor, Tensor]:
            """`relu(a x + b)` is `a clamp(x) + b`: rows of bounds and weights, and the bias."""
            a, b = affine(f"{norm}.batchnorm")
            knee, far = (-b / a).nan_to_num(0).clamp(-1e30, 1e30), torch.full_like(a, 1e30)
            bounds = torch.stack([knee.where(a > 0, -far), knee.where(a < 0, far)], 1)
            weight = weight.squeeze(2).T
            shift = b.where(a != 0, b.relu())
            return torch.cat([bounds, a[:, None] * weight], 1), bias + shift @ weight

        out, blocks = {}, [f"head.layer{i}.{j}" for i in (1, 2) for j in (0, 1)]
        pairs = [*((name, n) for name in blocks for n in (1, 2)), ("head", 2)]
        groups = {"stem": [then_norm("head.conv1", "head.bn1")]}
        groups["head"] = [then_norm(f"{name}.conv{n}", f"{name}.bn{n}") for name, n in pairs]
        groups["skip"] = [then_norm(f"{n}.shortcut.0", f"{n}.shortcut.1") for n in blocks[::2]]
        groups["tdnn"] = [then_norm("xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm")]
        groups["last"] = [then_norm("xvector.dense.linear", "xvector.dense.nonlinear.batchnorm")]
        layers = [
            f"xvector.block{block}.tdnnd{layer}"
            for block, (count, _) in enumerate(BLOCKS, 1)
            for layer in range(1, count + 1)
        ]
        for n in 1, 2:
            names = [f"{layer}.cam_layer.linear{n}" for layer in layers]
            groups[f"gate{n}"] = [
                (state[f"{x}.weight"].squeeze(2).T, state[f"{x}.bias"]) for x in names
            ]
        for name, group in groups.items():
            out[name], out[f"{name}_bias"] = map(torch.stack, zip(*group, strict=True))
        dense = [
            after_relu(f"{x}.nonlinear1", *then_norm(f"{x}.linear1", f"{x}.nonlinear2.batchnorm"))
            for x in layers
        ]
        rows, biases = zip(*dense, strict=True)
        out["dense"], out["dense_bias"] = torch.cat(rows), torch.stack(biases)
        local = torch.stack([state[f"{x}.cam_layer.linear_local.weight"] for x in layers])
        out["local"] = local.permute(0, 2, 3, 1).flatten(2)
        for n in 1, 2, 3:
            name = f"xvector.transit{n}"
            weight, bias = state[f"{name}.linear.weight"], torch.zeros(())
            if n == 3:
                weight, bias = then_norm(f"{name}.linear", "xvector.out_nonlinear.batchnorm")
            out[f"transit{n}"], out[f"transit{n}_bias"] = after_relu(
                f"{name}.nonlinear", weight, bias
            )
        return cls(**{name: each.float().contiguous() for name, each in out.items()})
