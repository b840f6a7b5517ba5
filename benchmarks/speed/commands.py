"""Whole commands on every core, start-up included: small inputs, ten times the input, and a first use."""

import numpy as np
from networks import samples
from timing import is_quick

import spikewright as sw
from speed import inputs
from speed.bench import command, sized
from speed.page import growth

THESIS = "heartbeat-thesis"


def saved(bench, name, **arrays):
    np.savez(bench.scratch / name, **arrays)
    return bench.scratch / f"{name}.npz"


def beats_file(bench, count):
    x, y = inputs.beats(bench.data)
    return saved(bench, f"beats{count}", x=np.resize(x, (count, *x.shape[1:])), y=np.resize(y, count))


def ecg_file(bench, hours):
    np.save(path := bench.scratch / f"ecg{hours}.npy", inputs.ecg(bench.data, hours).astype(np.float32))
    return path


def raw_file(bench, laps):
    inputs.write_raw(bench.data, path := bench.scratch / f"camera{laps}.raw", laps)
    return path


def small_inputs(bench):
    """For each command's title and input, the arguments after that title."""
    beats, out, (graph, dt) = beats_file(bench, 100), bench.scratch / "out", inputs.NIR_FILES["Recurrent"]
    graph, clip = (bench.data / "nir" / graph, "--dt", dt), bench.data / "event-files/ncars_obj_004397_td.dat"
    thesis, few = "The thesis's CNN", "The thesis's CNN, 100 beats"
    return {
        ("--help", ""): (),
        ("demo", ""): (),
        ("convert", few): (THESIS, "--calibration", beats, "-o", f"{out}.safetensors"),
        ("convert --code rate", few): (THESIS, "--calibration", beats, "-o", f"{out}.safetensors"),
        ("convert", "A recurrent NIR graph"): (*graph, "-o", f"{out}.safetensors"),
        ("evaluate", few): (THESIS, beats),
        ("diagnose", few): (THESIS, beats),
        ("report", few): (THESIS, beats, "-o", f"{out}.html"),
        ("hardware map", thesis): (THESIS,),
        **{(f"export --to {kind}", thesis): (THESIS, "-o", f"{out}.{kind}") for kind in ("c", "nir", "onnx")},
        ("export --to tflite", few): (THESIS, "--data", beats, "-o", f"{out}.tflite"),
        ("export --to c", "`ncars-crops`"): ("ncars-crops", "-o", f"{out}-events"),
        ("ecg export", "The monitor"): ("--fs", inputs.FS, "-o", f"{out}-monitor"),
        ("ecg classify", "36 seconds"): (ecg_file(bench, 0.01), "--fs", inputs.FS),
        ("events classify", "One clip"): (clip,),
    }


def small(bench):
    for (title, data), arguments in small_inputs(bench).items():
        with bench.attempt(title):
            bench.row("small", {"Command": f"`{title}`", "Input": data} | command(*title.split(), *arguments).cells)


def larger_inputs(bench):
    """Each command's title, the size and unit of its smaller input, and what gives its arguments for a size."""
    images, resnet = samples(bench.data, "resnet20.onnx")[0], bench.scratch / "resnet.safetensors"
    sw.convert(bench.data / "models/resnet20.onnx", images[:12], code="radix").save(resnet)
    inputs.nir_network(bench.data, "Recurrent").save(recurrent := bench.scratch / "recurrent.safetensors")
    page, beats, hours = bench.scratch / "page.html", sized(10_000, 100), sized(2.4, 0.02)
    lap = inputs.write_raw(bench.data, bench.scratch / "lap.raw", 1)

    def images_file(count):
        return saved(bench, "images", x=np.resize(images, (count, *images.shape[1:])))

    def crops_file(count):
        np.save(path := bench.scratch / "crops.npy", inputs.end_to_end(inputs.crops(bench.data, 10) * (count // 10)))
        return path

    return (
        ("evaluate", beats, "beats, rate code", lambda count: (THESIS, beats_file(bench, count))),
        ("evaluate --threads 1", beats, "beats, rate code", lambda count: (THESIS, beats_file(bench, count))),
        ("evaluate", sized(100, 2), "images, radix code", lambda count: (resnet, images_file(count))),
        (
            "evaluate",
            sized(1000, 10),
            "sequences",
            lambda count: (recurrent, saved(bench, "touches", x=inputs.touches(count))),
        ),
        ("report", beats // 5, "beats", lambda count: (THESIS, beats_file(bench, count), "-o", page)),
        ("ecg classify", hours, "hours", lambda size: (ecg_file(bench, size), "--fs", inputs.FS)),
        ("ecg classify --report", hours, "hours", lambda size: (page, ecg_file(bench, size), "--fs", inputs.FS)),
        ("events info", lap * sized(100, 1), "events", lambda count: (raw_file(bench, count // lap),)),
        ("events classify", sized(50, 10), "crops, end to end", lambda count: (crops_file(count),)),
        ("events classify", lap, "events at 1280x720", lambda count: (raw_file(bench, count // lap),)),
        ("events classify -", lap, "events at 1280x720", lambda count: (raw_file(bench, count // lap),)),
    )


def sized_cost(title, arguments, runs):
    if title.endswith(" -"):
        return command(*title.split(), piped=arguments[0], runs=runs)
    return command(*title.split(), *arguments, runs=runs)


def larger(bench):
    for title, size, unit, arguments in larger_inputs(bench):
        with bench.attempt(title):
            few = sized_cost(title, arguments(size), runs=2)
            many = few if is_quick() else sized_cost(title, arguments(10 * size), runs=1)
            cells = {
                "Seconds": few.seconds,
                "Seconds at 10x": many.seconds,
                "Growth": growth(few.seconds, many.seconds),
            }
            cells |= {"Peak MB": few.megabytes, "Peak MB at 10x": many.megabytes}
            bench.row("larger", {"Command": f"`{title}`", "Smaller input": f"{size:,} {unit}"} | cells)


def first_uses(bench):
    """With nothing in Numba's cache."""
    wanted = ("evaluate", "ecg classify", "events classify")[: sized(None, 0)]
    for (title, data), arguments in small_inputs(bench).items():
        if title in wanted:
            cost = command(*title.split(), *arguments, runs=1, NUMBA_CACHE_DIR=str(bench.scratch / title))
            bench.row("first", {"Command": f"`{title}`", "Input": data} | cost.cells)


PARTS = (small, larger, first_uses)
