"""Writes timm's networks as ONNX files, and photographs for them: python -m peers.timm_models PHOTOGRAPHS OUT

PHOTOGRAPHS holds one JPEG for each of ImageNet's classes, in class order by name.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

# timm imports torchvision, which wants these two operators even where its own build does not suit this PyTorch.
library = torch.library.Library("torchvision", "FRAGMENT")
for operator in ("nms", "qnms"):
    library.define(f"{operator}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
import timm  # noqa: E402

MODELS = ("resnet18.a1_in1k", "mobilenetv2_100.ra_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_small_100.lamb_in1k")


def middle(path):
    """224 x 224 pixels of the middle seven eighths."""
    image = Image.open(path)
    image.draft("RGB", (512, 512))
    image = image.convert("RGB")
    (width, height), side = image.size, min(image.size) * 7 / 8
    box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    return np.asarray(image.resize((224, 224), Image.BICUBIC, box))


photographs, out = map(Path, sys.argv[1:])
out.mkdir(exist_ok=True)
x = np.array([middle(path) for path in sorted(photographs.glob("*.JPEG"))])
np.savez(out / "photographs.npz", x=x, y=np.arange(len(x)))
for name in MODELS:
    model, path = timm.create_model(name, pretrained=True).eval(), out / f"{name.split('.')[0]}.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "opset_version": 17}
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, dynamo=False, **options)
