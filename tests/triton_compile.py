"""Compiles the Triton kernels for a GPU that is not here, as the back end would launch them."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from spkid_torch.kernels import agreement, triton_backend, triton_score


def main(capability):
    """Prints each kernel's name and the shared memory that it needs."""

    def compile_instead(kernel, *arguments, grid, warmup, **named):
        options = {key: named.pop(key) for key in ("num_warps", "num_stages") if key in named}
        given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
        constants = {
            p.name: given[p.name] for p in kernel.params if p.is_constexpr or given[p.name] is None
        }
        types = {
            k: "constexpr" if k in constants else mangle_type(given[k]) for k in kernel.arg_names
        }
        target = GPUTarget("cuda", capability, 32)
        compiled = triton.compile(ASTSource(kernel, types, constants), target, options)
        assert compiled.asm["cubin"]
        print(kernel.__name__, compiled.metadata.shared)

    JITFunction.run = compile_instead
    triton_score._is_hopper = lambda _: capability == 90
    triton_backend.campplus(*agreement.random_campplus(torch.device("cpu")), torch.bfloat16)
    for shape in (64, 90, "vq"), (64, 90, "gmm"):
        frames, form, _, _ = agreement.Case(130, *shape).on(torch.device("cpu"))
        triton_backend.score(frames.values, frames.offsets, form, False)
        runs = frames.offsets[:-1], frames.lengths, torch.zeros_like(frames.lengths)
        triton_backend.accumulate(frames.values, *runs, int(frames.lengths.max()), form, 2)
