"""A chain of dense layers in Lava's bit-accurate Loihi models. Each layer's bias is set in the step of its depth."""

import sys

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi1SimCfg
from lava.proc.dense.process import Dense
from lava.proc.io.sink import RingBuffer
from lava.proc.lif.process import LIF
from lava.utils.weightutils import SignMode

task = np.load(sys.argv[1])
LAYERS, STEPS = range(sum(name.startswith("weight") for name in task)), int(task["steps"])


def run(sample):
    cells, sinks, potentials = [], [], [[] for _ in LAYERS]
    for index in LAYERS:
        shape, bias = task[f"start{index}"].shape, task[f"bias{index}"][sample]
        exponent = np.ceil(np.log2(np.maximum(np.abs(bias) / 4095, 1))).astype(int)
        assert (bias >> exponent << exponent == bias).all()
        cell = LIF(
            shape=shape, du=4095, dv=0, v=task[f"start{index}"], vth=task[f"threshold{index}"], bias_exp=exponent
        )
        if index:
            synapses = Dense(weights=task[f"weight{index}"], sign_mode=SignMode.MIXED)
            cells[-1][0].s_out.connect(synapses.s_in)
            synapses.a_out.connect(cell.a_in)
        cells.append((cell, bias >> exponent))
        sinks.append(RingBuffer(shape=shape, buffer=STEPS))
        cell.s_out.connect(sinks[-1].a_in)
    cells[0][0].bias_mant.init = cells[0][1]
    for step in range(STEPS):
        if 0 < step < len(cells):
            cells[step][0].bias_mant.set(cells[step][1])
        cells[0][0].run(RunSteps(1), Loihi1SimCfg(select_tag="fixed_pt"))
        for (cell, _), values in zip(cells, potentials, strict=True):
            values.append(cell.v.get())
    spikes = [sink.data.get().T for sink in sinks]
    cells[0][0].stop()
    return {f"s{i}": spikes[i].astype(np.int8) for i in LAYERS} | {
        f"v{i}": np.array(potentials[i], np.int32) for i in LAYERS
    }


if __name__ == "__main__":
    runs = [run(sample) for sample in range(len(task["x"]))]
    np.savez_compressed(sys.argv[2], x=task["x"], **{name: np.stack([each[name] for each in runs]) for name in runs[0]})
