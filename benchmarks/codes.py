"""What default conversions keep and cost, beside the float network; and the thesis's CNN in every code."""

import argparse
import tempfile
from math import prod
from pathlib import Path

from networks import CALIBRATION, MNIST_MODELS, photographs, samples

import spikewright as sw

OWN_MODELS = ("resnet20.onnx", "resnet8.h5", *MNIST_MODELS, "ecg_cnn256.onnx")
TIMM_MODELS = ("resnet18.onnx", "mobilenetv2_100.onnx", "efficientnet_b0.onnx", "mobilenetv3_small_100.onnx")


def model_and_samples(name):
    if name in OWN_MODELS:
        x, y = samples(arguments.data, name)
        return arguments.data / "models" / name, x[: CALIBRATION + 10_000], y[: CALIBRATION + 10_000]
    return arguments.timm / name, *photographs(arguments.timm)


def converted(name):
    """`--keep` saves converting it again."""
    model, x, y = model_and_samples(name)
    if not (path := arguments.keep / f"{Path(name).stem}.safetensors").exists():
        sw.convert(model, x[:CALIBRATION]).save(path)
    return sw.load(path), x[CALIBRATION:], y[CALIBRATION:]


def defaults():
    print(
        "Model | Code | Float | Spiking | Agreement | Steps, interval | Papers: of float (first layer) | Integer: of INT8, of it skipping zeros | Memory: the same | Weights | Operations"
    )
    for name in arguments.models:
        snn, x, y = converted(name)
        result = sw.evaluate(snn, x, y)
        costs, (papers, integer, memory) = result.costs, result.costs.energies.values()
        weights = snn.circuit.weight_count
        first = sum(p.kernel.multiplies for each in snn.circuit.populations for p in each.analogue_inputs)
        cells = [
            *(Path(name).name, snn.code, f"{result.ann_confusion.accuracy:.2%}", f"{result.confusion.accuracy:.2%}"),
            *(f"{result.agreement:.2%}", f"{snn.timesteps}, {snn.circuit.sample_interval}"),
            f"{papers.energy_nj / papers.ann_energy_nj:.3f} ({first / costs.ann_multiplies:.3f})",
            *(
                f"{each.energy_nj / each.int8_energy_nj:.2f}, {each.energy_nj / each.int8_sparse_energy_nj:.2f}"
                for each in (integer, memory)
            ),
            *(f"{weights / snn.float_network.weight_count:.2f}", f"{costs.total.synops:,.0f} synops"),
        ]
        print(" | ".join(cells), flush=True)


def thesis():
    splits = sw.ecg.load_splits(arguments.data / "mitdb")
    x, test = splits.calibration.x[:: len(splits.calibration.x) // CALIBRATION][:CALIBRATION], splits.test
    shipped, first = sw.load("heartbeat-thesis"), sw.convert("heartbeat-thesis", x, code="first-spike")
    networks = {
        "Rate, the thesis's 64 steps": shipped,
        "Rate, steps chosen": sw.convert(shipped, x, code="rate"),
        "First-spike": first,
        "First-spike, fine-tuned": sw.finetune(first, splits.train.x, splits.train.y, epochs=6, spike_penalty=0.2),
        "Radix": sw.convert(shipped, x, code="radix"),
        "Rate on Loihi": sw.convert(shipped, x, target="loihi"),
        "First-spike on Loihi": sw.convert(shipped, x, code="first-spike", target="loihi"),
    }
    print("Code | Accuracy | Macro-F1 | Spikes a neuron | Steps, interval | nJ: papers, integer, memory | Loihi")
    for title, snn in networks.items():
        result, circuit = sw.evaluate(snn, test.x, test.y), snn.circuit
        spikes = result.costs.total.spikes / sum(prod(each.grid) for each in circuit.hidden)
        energies = " | ".join(f"{each.energy_nj:,.1f}" for each in result.costs.energies.values())
        chip = sw.hardware.estimate(snn, test.x[::20]).as_dict() if circuit.arithmetic.chip else {}
        on_chip = {
            name: round(chip[name], 4) for name in ("cores", "latency_ms", "energy_mj", "counted_energy_mj") if chip
        }
        print(
            f"{title} | {result.confusion.accuracy:.2%} | {result.confusion.macro_f1:.1%} | {spikes:.2f} | {circuit.run_steps}, {circuit.sample_interval} | {energies} | {on_chip}",
            flush=True,
        )
    print(f"Float: {result.ann_confusion.accuracy:.2%}, {result.ann_confusion.macro_f1:.1%}; {result.costs.energies}")


parts = {part.__name__: part for part in (defaults, thesis)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with models/ and mitdb/")
parser.add_argument("--timm", type=Path, help="the folder that peers/timm_models.py wrote")
parser.add_argument("--only", nargs="+", choices=parts, default=parts)
parser.add_argument("--models", nargs="+", choices=OWN_MODELS + TIMM_MODELS)
parser.add_argument("--keep", type=Path, help="a folder for the converted models")
arguments = parser.parse_args()
arguments.models = arguments.models or OWN_MODELS + TIMM_MODELS * bool(arguments.timm)
with tempfile.TemporaryDirectory() as scratch:
    arguments.keep = arguments.keep or Path(scratch)
    for part in arguments.only:
        parts[part]()
