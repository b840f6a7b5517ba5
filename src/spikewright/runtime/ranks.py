"""This process's place among those that `torchrun` started. Without it, there is one."""

import os

import numpy as np


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    """Rank 0 alone prints and writes."""
    return int(os.environ.get("RANK", 0)) if rank_count() > 1 else 0


def own_share(rows: np.ndarray) -> np.ndarray:
    """Of a batch. The ranks together take the batch that one process would, so the same settings suit both."""
    count = rank_count()
    # Rows come round again where there are too few for batch norm on every rank.
    return rows if count == 1 else np.resize(rows, max(len(rows), 2 * count))[rank() :: count]
