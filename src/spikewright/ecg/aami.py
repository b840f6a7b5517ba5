"""Per-class figures as AAMI recommends reporting them."""

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.evaluation.metrics import Confusion

# True and predicted class. Calling a fusion or unknown beat ventricular, or an unknown one
# supraventricular, is a miss for its own class but no false positive for the predicted one.
_EXCUSED = (("F", "V"), ("Q", "V"), ("Q", "S"))


def aami_metrics(confusion: Confusion) -> dict[str, dict[str, float | None]]:
    """Recall, precision and false-positive rate by class; None where a class has nothing to divide by."""
    metrics = {}
    for index, name in enumerate(CLASSES):
        counts = confusion.counts.copy()
        counts[[CLASSES.index(true) for true, predicted in _EXCUSED if predicted == name], index] = 0
        figures = {
            figure: getattr(Confusion(counts), figure)[index]
            for figure in ("recall", "precision", "false_positive_rate")
        }
        metrics[name] = {figure: None if np.isnan(value) else float(value) for figure, value in figures.items()}
    return metrics
