"""The built-in CNN, and models from a user's file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fedkin
from base.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid

from support import RAW, ROOT, as_file, designs, regressions

NETWORKS = ROOT / "tests" / "networks.py"
BRIEF = {"strategy": "fedavg", "rounds": 2, "train.lr": 0.1, "train.steps": 2}


@pytest.fixture
def frame():
    return regressions([[2, -1, 0], [-2, 1, 1]] * 2, rows=[30, 40, 50, 60])


def own(source):
    Path("net.py").write_text(f"import torch\nfrom torch import nn\n{source}\n")
    return {"model.name": "net.py:build"}


def test_ifca_finds_the_groups_with_a_users_model(run, frame):
    network = {"model.name": f"{NETWORKS}:noisy", "train.optimizer": "adam", "train.batch": 16}
    saved = run(as_file(frame), network, {"train.lr": 0.03, "train.steps": 4}, rounds=10)
    assert list(saved.groups.values()) == [0, 1, 0, 1]
    assert saved.result["test"]["r2"] > 0.85


@pytest.mark.parametrize(
    "model",
    [
        {"model.name": "cnn", "model.hidden": 16},
        {"model.name": "leaf_cnn.py:build", "options": "hidden=16"},
    ],
)
def test_convolutions_learn_images_of_any_shape(run, model):
    rng = np.random.default_rng(0)
    x, y = rng.integers(50, size=(80, 7, 10, 3), dtype=np.uint8), rng.integers(3, size=80)
    x[np.arange(80), 2:5, 3:7, y] = 255
    np.savez("images.npz", x=x, y=y)
    data = {"data.path": "images.npz", "data.target": "y", "data.sites": 2}
    saved = run(data, BRIEF, model, {"train.steps": 15, "train.lr": 0.2})
    assert saved.result["test"]["accuracy"] == 1
    images = torch.tensor(x).movedim(-1, 1) / 255
    assert saved.module("site-0")(images).argmax(dim=1).tolist() == y.tolist()


def test_batch_norms_statistics_are_averaged_by_rows(run, frame):
    saved = run(as_file(frame), RAW, BRIEF, {"model.name": f"{NETWORKS}:normed"})
    sites, parameters = [x[:, :2] for x, _ in designs(frame)], saved.parameters("s00")
    variances = np.average([x.var(axis=0, ddof=1) for x in sites], 0, [len(x) for x in sites])
    np.testing.assert_allclose(parameters["0.running_mean"], np.vstack(sites).mean(0), atol=1e-6)
    np.testing.assert_allclose(parameters["0.running_var"], variances, rtol=1e-5)
    assert saved.predict(frame.head(1))[0] == pytest.approx(saved.predict(frame)[0], rel=1e-5)


def test_batch_norm_copes_with_a_site_of_one_row(run):
    frame = regressions([[1, 2]] * 2, rows=[30, 1])
    saved = run(as_file(frame), BRIEF, {"model.name": f"{NETWORKS}:noisy"})
    assert not saved.result["warnings"]


def test_frozen_and_unused_parameters_stay_as_they_are(run, frame):
    network = own("""
def build(inputs, outputs):
    module = nn.Sequential(nn.Linear(inputs, 4), nn.LazyLinear(outputs))
    nn.init.ones_(module[0].weight).requires_grad_(False)
    module[1].spare = nn.Parameter(torch.ones(2))
    return module
""")
    parameters = run(as_file(frame), BRIEF, network, {"model.ridge": 0.1}).parameters("s00")
    assert (parameters["0.weight"] == 1).all()
    assert (parameters["1.spare"] == 1).all()


def test_threads_change_nothing_and_torchs_generator_is_left_alone(run, frame, monkeypatch):
    settings, state = (
        as_file(frame) | BRIEF | {"model.name": f"{NETWORKS}:noisy"},
        torch.get_rng_state(),
    )
    weights = []
    for cores in (1, 3):
        monkeypatch.setattr("strategies.engine.parallel.cores", lambda cores=cores: cores)
        weights.append(weights_of(run(settings)))
    np.testing.assert_array_equal(*weights)
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_outlives_the_models_file_and_can_be_moved(run, frame):
    shutil.copy(NETWORKS, "net.py")
    saved = run(as_file(frame), BRIEF, {"model.name": "net.py:plain", "options": "hidden=3"})
    assert saved.parameters("s00")["0.weight"].shape == (3, 2)
    expected = saved.predict(frame)
    Path("net.py").unlink()
    moved = fedkin.load(saved.path.rename("elsewhere"))
    np.testing.assert_array_equal(moved.predict(frame), expected)
    moved.join(frame.head(5), "new")
    (moved.path / "model.py").unlink()
    with pytest.raises(FedkinError, match=r"model\.py.*Copy the whole run folder"):
        fedkin.load(moved.path)


def test_a_resume_refuses_an_edited_file(run, frame):
    settings = as_file(frame) | BRIEF | own("def build(inputs): return nn.Linear(inputs, 1)")
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(3))
    own("def build(inputs): return nn.Linear(inputs, 1, bias=False)")
    with pytest.raises(FedkinError, match=r"'the file of model\.name=build' changed"):
        run(settings, out="out", resume=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def build(:", "cannot be loaded: SyntaxError"),
        ("import no_such_package", "line 3, cannot be loaded: ModuleNotFoundError"),
        ("def bild(): pass", "defines no 'build'. Did you mean 'bild'"),
        ("def build(width): pass", "cannot be called.*'width'.*`options`"),
        ("def build(): return 1 / 0", "line 3, cannot be built: ZeroDivisionError"),
        ("def build(): return 3", "returns int, not a torch.nn.Module"),
        ("def build(): return nn.Linear(5, 1)", r"fails on rows of the shape \(2, 2\)"),
        ("def build(): return nn.Linear(2, 7)", r"returns \(2, 7\), not .* \(2, 1\)"),
        (
            "def build(): return nn.Sequential(nn.Linear(2, 1), nn.Sigmoid(), nn.ReLU(True))",
            "fails in training: RuntimeError",
        ),
        ("def build(): return nn.AdaptiveAvgPool1d(1)", "no parameters to train"),
    ],
)
def test_a_faulty_file_is_explained(run, frame, source, message):
    with pytest.raises(FedkinError, match=message):
        run(as_file(frame), own(source))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "absent.py:build"}, "absent.py, which does not exist"),
        ({"model.name": "cnn"}, "needs a row's only feature to be an image"),
        ({"options": "depth=2"}, "this run has none"),
        ({"options": "depth", "model.name": f"{NETWORKS}:plain"}, "Write each as KEY=VALUE"),
        ({"device": "gpu"}, "cpu or cuda or cuda:N"),
        ({"device": "cuda"}, "this run's model is linear"),
        ({"device": "cuda:99", "model.name": "mlp"}, "CUDA devices. Set device=cpu"),
    ],
)
def test_settings_that_cannot_work_are_explained(run, frame, settings, message):
    with pytest.raises(FedkinError, match=message):
        run(as_file(frame), settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_cpus_result(run, frame):
    settings = as_file(frame) | BRIEF | {"model.name": f"{NETWORKS}:plain"}
    np.testing.assert_allclose(
        weights_of(run(settings, device="cuda")), weights_of(run(settings)), atol=1e-4
    )


@pytest.mark.parametrize("batch", [1, 4])
def test_an_unlucky_batch_is_not_taken_for_divergence(run, frame, batch):
    frame["y"] = np.exp(frame["y"])
    network = {"model.name": f"{NETWORKS}:plain", "train.batch": batch, "train.steps": 10}
    for rate in ("auto", 1e-6):
        saved = run(as_file(frame), BRIEF, network, {"train.lr": rate})
        assert np.isfinite(weights_of(saved)).all()


def test_masks_replaced_buffers_and_sparse_gradients(run, frame):
    network = own("""
class build(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.words = nn.Embedding(2, inputs, sparse=True)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, x):
        self.steps = self.steps + self.training
        return (self.words((x[:, 0] > 0).long()) * x * self.mask.exp()).sum(1)
""")
    saved = run(as_file(frame), BRIEF, network, {"model.ridge": 0.01}, strategy="ifca")
    assert list(saved.groups.values()) == [0, 1, 0, 1]
    parameters = run(as_file(frame), BRIEF, network).parameters("s00")
    assert set(parameters) == {"steps", "words.weight"}
    assert parameters["steps"] == 2 * 2
