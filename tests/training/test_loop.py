import pytest
import torch
from torch import nn

from spikewright import SpikewrightError
from spikewright.training.loop import Task, train
from spikewright.training.schedules import Plateau


def fit(checkpoint=None, fail_at_batch=None, seed=0, scores=(0.1, 0.3, 0.2, 0.2), weights_seen=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    x, seen = torch.randn(40, 3), []

    def loss(rows):
        seen.append(rows)
        if len(seen) == fail_at_batch:
            raise KeyboardInterrupt
        return (model(x[rows]) - x[rows, :1]).square().mean()

    def validate():
        if weights_seen is not None:
            weights_seen.append(model[0].weight.clone())
        return scores[int(model[1].num_batches_tracked) // 4 - 1]

    task = Task(lambda _, rng: rng.permutation(40).reshape(4, 10), 4, loss, validate, "toy")
    train(
        model,
        torch.optim.Adam(model.parameters()),
        Plateau(0.01, 5, 10, len(scores)),
        task,
        seed=seed,
        checkpoint=checkpoint,
    )
    return model[0].weight, len(seen)


def test_training_is_seeded():
    assert torch.equal(fit()[0], fit()[0])
    assert not torch.equal(fit()[0], fit(seed=1)[0])


def test_the_best_epoch_is_kept():
    by_epoch = []
    assert torch.equal(fit(weights_seen=by_epoch)[0], by_epoch[1])


@pytest.mark.parametrize("scores", [(0.1, 0.2, 0.3, 0.4), (0.4, 0.3, 0.2, 0.1)])
def test_a_resumed_run_ends_as_an_unbroken_one_does(tmp_path, scores):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "state", fail_at_batch=11, scores=scores)
    weights, batches = fit(tmp_path / "state", scores=scores)
    assert batches == 8
    assert torch.equal(weights, fit(scores=scores)[0])


def test_another_runs_checkpoint_is_refused(tmp_path):
    fit(tmp_path / "state")
    with pytest.raises(SpikewrightError, match="other data or settings"):
        fit(tmp_path / "state", seed=1)


def test_the_thesis_schedule():
    schedule, flat = Plateau(1e-3, 5, 10, 200), [0.5, 0.9]
    assert schedule.rate(flat + [0.9] * 4, 0) == 1e-3
    assert schedule.rate(flat + [0.9] * 5, 0) == pytest.approx(1e-4)
    assert schedule.rate(flat + [0.9] * 5 + [0.95] + [0.9] * 5, 0) == pytest.approx(1e-5)
    assert not schedule.finished(flat + [0.9] * 9)
    assert schedule.finished(flat + [0.9] * 10)
