import pytest
import safetensors.torch
import torch
from torch import nn

from spikewright import SpikewrightError
from spikewright.training.loop import Task, train
from spikewright.training.schedules import Plateau


def fit(checkpoint=None, fail_at_batch=None, seed=0, scores=(0.1, 0.3, 0.2, 0.2), weights_seen=None, gain=1):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    x, seen = gain * torch.randn(40, 3), []

    def loss(rows):
        seen.append(rows)
        if len(seen) == fail_at_batch:
            raise KeyboardInterrupt
        return (model(x[rows]) - x[rows, :1]).square().mean()

    def validate():
        if weights_seen is not None:
            weights_seen.append(model[0].weight.clone())
        return scores[int(model[1].num_batches_tracked) // 4 - 1]

    task = Task(lambda _, rng: rng.permutation(40).reshape(4, 10), 4, loss, validate, "toy", x.numpy())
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


@pytest.mark.parametrize("change", [{"seed": 1}, {"gain": 2}])
def test_another_runs_checkpoint_is_refused(tmp_path, change):
    fit(tmp_path / "state")
    with pytest.raises(SpikewrightError, match="other data or settings"):
        fit(tmp_path / "state", **change)


def test_a_flipped_bit_anywhere_in_a_checkpoint_is_refused(tmp_path):
    fit(path := tmp_path / "state")
    whole = path.read_bytes()
    for place in [whole.index(b"0.3, 0.2") + 2, *range(0, len(whole), 23)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(SpikewrightError, match=r"damaged|not a training checkpoint"):
            fit(path)


def test_a_checkpoint_without_a_checksum_is_not_resumed(tmp_path, capsys):
    safetensors.torch.save_file({"model/0.weight": torch.ones(1)}, tmp_path / "old", {"identity": "", "scores": "[1]"})
    assert torch.equal(fit(tmp_path / "old")[0], fit()[0])
    assert "Starting afresh" in capsys.readouterr().err


def test_a_checkpoint_is_checked_before_the_first_batch(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for name, message in (("notes", "not a training checkpoint"), ("no/state", "does not exist")):
        with pytest.raises(SpikewrightError, match=message):
            fit(tmp_path / name, fail_at_batch=1)


def test_the_thesis_schedule():
    schedule, flat = Plateau(1e-3, 5, 10, 200), [0.5, 0.9]
    assert schedule.rate(flat + [0.9] * 4, 0) == 1e-3
    assert schedule.rate(flat + [0.9] * 5, 0) == pytest.approx(1e-4)
    assert schedule.rate(flat + [0.9] * 5 + [0.95] + [0.9] * 5, 0) == pytest.approx(1e-5)
    assert not schedule.finished(flat + [0.9] * 9)
    assert schedule.finished(flat + [0.9] * 10)
