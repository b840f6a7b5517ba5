"""The peers' side of `Bench.ask_peers`."""

import ctypes
import json
import sys
import traceback
import warnings

import numpy as np
import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory():
    """PyTorch makes new tensors in every step, and glibc would hand their pages back to the system each time."""
    for setting, size in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 1 << 25)):
        ctypes.CDLL(None).mallopt(setting, size)


def answer(measure):
    """Print what `measure` gives for each case. One that fails is left out."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    answers = {}
    for name, case in np.load(sys.argv[1], allow_pickle=True)["cases"].item().items():
        print(f"Peers on {name}", file=sys.stderr)
        try:
            answers[name] = measure(case)
        except Exception:
            traceback.print_exc()
    print(json.dumps(answers))


def compiled(step):
    """For fixed shapes. Where it is a module's, its weights are taken as constants, and packed for the processor."""
    import torch._inductor.config

    torch._inductor.config.freezing = True  # It has no effect where gradients are taken.
    return torch.compile(step, dynamic=False)


def if_it_compiles(measure):
    torch.compiler.reset()  # After eight forms of one function, PyTorch would silently stop compiling it.
    try:
        return measure()
    except torch._dynamo.exc.TorchDynamoException as error:
        print(f"torch.compile failed: {error}", file=sys.stderr)
        return "Does not compile"
