"""Awkward shapes for the kernels, and their right answers in float64."""

import torch

from spkid_torch.kernels.agreement import Case

CASES = [
    Case(1, 1, 1, "vq"),
    Case(3, 5, 7, "vq"),
    Case(70, 3, 30, "pndm"),
    Case(2, 70, 33, "gmm", (40, 5)),
    Case(5, 16, 36, "gmm"),
    Case(2, 17, 90, "pndm", (2, 50)),
    Case(130, 64, 90, "vq"),
    Case(9, 16, 36, "gmm", (5000, 1, 2049, 128)),
    Case(40, 16, 40, "pndm", (4,) * 100),
    Case(3, 2, 5, "gmm", (0, 900, 0, 0, 7, 0)),
]


def untiled(frames, form, speakers, weights):
    sums = []
    totals = frames.values.new_zeros(len(form.bias), dtype=torch.float64)
    moments = totals.new_zeros(*form.bias.shape, 1 + 2 * frames.dim)
    for clip, chosen, scales in zip(frames.unpack(), speakers, weights, strict=True):
        x = clip.double() - form.origin
        terms = torch.cat([x, x * x], 1)[:, : form.weights.shape[-1]]
        scores = (
            form.weights.double() @ terms.T + form.bias[..., None] + x * x @ form.shared.double()
        )
        sums.append(form.reduce(scores, 1).sum(1))
        shares = scores.softmax(1) if form.soft else (scores == scores.amax(1, True)).double()
        for speaker, scale in zip(chosen, scales, strict=True):
            totals[speaker] += scale * sums[-1][speaker]
            moments[speaker] += scale * shares[speaker] @ torch.cat([x[:, :1] ** 0, x, x * x], 1)
    whole = torch.stack(sums)
    return [
        whole,
        whole.gather(1, speakers),
        totals,
        moments[..., 0],
        *moments[..., 1:].chunk(2, -1),
    ]
