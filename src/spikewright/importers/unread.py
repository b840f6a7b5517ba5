"""The way forward from each format of model that is not read."""

import shlex
from pathlib import Path

from spikewright.errors import SpikewrightError
from spikewright.files.formats import CONTAINER_ADVICE, Format

_TF2ONNX = "turn it into ONNX with `python -m tf2onnx.convert {} --output model.onnx`"
_AS_MODULE = "pass the module to spikewright.convert, or save it with torch.export.save"
_NO_ARCHITECTURE = "it holds no architecture. Load any weights into their model, and"
_ADVICE = CONTAINER_ADVICE | {
    Format.SAVED_MODEL: "where TensorFlow is installed, turn it into a file with "
    "`tflite_convert --saved_model_dir {path} --output_file model.tflite`, and convert that",
    Format.GRAPH_DEF: _TF2ONNX.format("--graphdef {path} --inputs NAME:0 --outputs NAME:0"),
    Format.TF_CHECKPOINT: "restore it into its model, and save that with model.save('model.keras') or as ONNX",
    Format.KERAS_FOLDER: "load it with keras.saving.load_model, and save it with model.save('model.keras')",
    Format.TORCHSCRIPT: "it holds code, which is never run. If you trust it, pass what torch.jit.load gives to "
    "spikewright.convert",
    Format.TORCH_SAVE: f"PyTorch checkpoints are pickles, which are never loaded. Load it yourself, and {_AS_MODULE}",
    Format.PICKLE: "pickles can run code, and are never loaded. Load it yourself, and export the model to ONNX",
    Format.SAFETENSORS: f"{_NO_ARCHITECTURE} {_AS_MODULE}",
    Format.NUMPY: f"{_NO_ARCHITECTURE} save that whole. Samples go after the model, as its calibration data",
    Format.JSON: "save the whole model, with its weights, as one ONNX or Keras file. For TensorFlow.js, "
    + _TF2ONNX.format("--tfjs {path}"),
    Format.MATLAB: "export the network with MATLAB's exportONNXNetwork",
}
_ANY_OTHER = "give the trained model as an ONNX, TFLite, Keras or torch.export file"


def unread_format(path: Path, kind: Format) -> SpikewrightError:
    source = path.parent if kind is Format.SAVED_MODEL and path.is_file() else path
    advice = _ADVICE.get(kind, _ANY_OTHER).format(path=shlex.quote(str(source)))
    return SpikewrightError(f"{path} is {kind}{'' if kind in CONTAINER_ADVICE else ', which is not read'}: {advice}")
