"""CAM++ as its paper draws it: one clip, plain layers, straight from the makers' state dict."""

import warnings

import torch
from torch.nn.functional import avg_pool1d, batch_norm, conv1d, conv2d, relu


def embed(state, features):
    """`(clips, frames, 80)` filter banks, less their mean, to `(clips, 192)`."""

    def norm(x, name):
        keys = "running_mean", "running_var", "weight", "bias"
        return batch_norm(x, *(state.get(f"{name}.{key}") for key in keys))

    def image(x, conv, bn, stride=1):
        weight = state[f"head.{conv}.weight"]
        return norm(conv2d(x, weight, None, (stride, 1), weight.shape[-1] // 2), f"head.{bn}")

    def line(x, name, **options):
        return conv1d(
            x, state[f"xvector.{name}.weight"], state.get(f"xvector.{name}.bias"), **options
        )

    def active(x, name):
        return relu(norm(x, f"xvector.{name}.batchnorm"))

    x = relu(image(features.transpose(1, 2)[:, None], "conv1", "bn1"))
    for name in "layer1.0", "layer1.1", "layer2.0", "layer2.1":
        halves = name.endswith("0")
        y = relu(image(x, f"{name}.conv1", f"{name}.bn1", 1 + halves))
        skip = image(x, f"{name}.shortcut.0", f"{name}.shortcut.1", 2) if halves else x
        x = relu(image(y, f"{name}.conv2", f"{name}.bn2") + skip)
    x = relu(image(x, "conv2", "bn2", 2)).flatten(1, 2)
    x = active(line(x, "tdnn.linear", stride=2, padding=2), "tdnn.nonlinear")
    for block, (layers, dilation) in enumerate([(12, 1), (24, 2), (16, 2)], 1):
        for name in (f"block{block}.tdnnd{layer}" for layer in range(1, layers + 1)):
            h = active(
                line(active(x, f"{name}.nonlinear1"), f"{name}.linear1"), f"{name}.nonlinear2"
            )
            segments = avg_pool1d(h, 100, ceil_mode=True)
            segments = segments[..., None].expand(-1, -1, -1, 100).flatten(2)[..., : h.shape[2]]
            context = relu(line(h.mean(2, True) + segments, f"{name}.cam_layer.linear1"))
            mask = line(context, f"{name}.cam_layer.linear2").sigmoid()
            local = line(h, f"{name}.cam_layer.linear_local", padding=dilation, dilation=dilation)
            x = torch.cat([x, local * mask], 1)
        x = line(active(x, f"transit{block}.nonlinear"), f"transit{block}.linear")
    x = active(x, "out_nonlinear")
    pooled = torch.cat([x.mean(2, True), x.std(2, keepdim=True)], 1)
    return norm(line(pooled, "dense.linear"), "xvector.dense.nonlinear.batchnorm").squeeze(2)


def export(state, path):
    """Write it as sherpa-onnx publishes 3D-Speaker's models."""
    import onnx

    class Network(torch.nn.Module):
        def forward(self, x):
            return embed(state, x)

    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["embedding"]}
        axes = {"x": {0: "N", 1: "T"}, "embedding": {0: "N"}}
        torch.onnx.export(
            Network(), torch.zeros(1, 345, 80), path, dynamic_axes=axes, dynamo=False, **names
        )
    graph = onnx.load(path)
    facts = {
        "framework": "3d-speaker",
        "language": "any",
        "sample_rate": "16000",
        "output_dim": "192",
    }
    facts |= {"normalize_samples": "1", "feature_normalize_type": "global-mean"}
    onnx.helper.set_model_props(graph, facts)
    onnx.save(graph, path)
