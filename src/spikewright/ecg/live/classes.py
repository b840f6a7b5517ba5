"""What the monitor's three networks tell apart, in the order of their outputs."""

from spikewright.ecg.beats import CLASSES

BEAT_CLASSES = (*CLASSES, "artefact")
N, S, V, F, Q, ARTEFACT = range(6)
RHYTHM_CLASSES = ("organised", "vt", "vf", "still", "noise", "not-ecg")
ORGANISED, TACHYCARDIA, FIBRILLATION, STILL, NOISY, NO_ECG = range(6)
AF_CLASSES = ("other", "af")
