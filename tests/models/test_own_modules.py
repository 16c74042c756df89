"""Modules as people write them, against a plain torch loop."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

import fedkin
from base.errors import FedkinError
from data.sites import Rows
from models.sgd.descent import descend
from models.sgd.spec import LocalTraining, Start
from models.torch.blueprint import Blueprint
from models.torch.modules import Builder, layout
from models.torch.network import Network
from models.torch.traits import traits

from support import as_file, loss_of, regressions

FILE = Path(__file__).with_name("modules_in_the_wild.py")
STEPS, RATE = 4, 0.3
BRIEF = {"strategy": "fedavg", "rounds": 1, "train.lr": RATE, "train.steps": STEPS}


def own(function, **options):
    words = ",".join(f"{key}={value}" for key, value in options.items())
    return BRIEF | {"model.name": f"{FILE}:{function}", "options": words}


def network(function, classes, **options):
    blueprint = Blueprint(source=f"{FILE}:{function}", options=options, shape=(3,), classes=classes)
    builder = Builder.of(blueprint)
    blueprint = blueprint.model_copy(update={"last": traits(builder).last})
    fields = loss_of(3) | {"classes": classes, "ridge": 0}
    return Network(blueprint=blueprint, tensors=layout(builder), **fields)


def sample(classes, rows=12):
    rng = np.random.default_rng(0)
    return Rows(rng.normal(size=(rows, 3)), rng.integers(classes, size=rows).astype(float))


def trained(model, rows):
    """Return the module before our steps, and after them."""
    start = Start(model.random(np.random.default_rng(0)), rows)
    (descent,) = descend(model, [start], LocalTraining(RATE, STEPS))
    return model.module(start.weights), start.after(descent)


def plain_loop(module, loss):
    for _ in range(STEPS):
        module.zero_grad()
        loss().backward()
        for x in (x for x in module.parameters() if x.grad is not None):
            x.data -= RATE * x.grad


def assert_alike(parameters, module):
    for name, ours in parameters.items():
        np.testing.assert_allclose(ours, module.state_dict()[name], atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    "name",
    [
        *("logits", "softmax", "by hand", "log softmax", "softmax in evaluation", "sigmoid"),
        *("squeezed", "tuple", "dict", "named", "attribute", "dataclass", "auxiliary", "pooled"),
    ],
)
def test_any_ending_trains_and_predicts_as_its_logits_do(name):
    model, rows = network("ending", 3, name=name), sample(3)
    (module, weights), x = trained(model, rows), torch.tensor(rows.x).float()
    plain_loop(module, lambda: F.cross_entropy(module.body(x), torch.tensor(rows.y).long()))
    assert_alike(model.unpack(weights), module)
    for some in slice(None), slice(1):
        ours = torch.tensor(model.outputs(weights, rows.x[some])).softmax(1)
        np.testing.assert_allclose(ours, module.body(x[some]).softmax(1).detach(), atol=1e-6)


@pytest.mark.parametrize("name", ["logits", "sigmoid", "squeezed", "dict"])
def test_one_output_for_two_classes_is_binary_cross_entropy(name):
    model, rows = network("ending", 2, name=name, units=1), sample(2)
    (module, weights), x = trained(model, rows), torch.tensor(rows.x).float()
    y = torch.tensor(rows.y).float()[:, None]
    plain_loop(module, lambda: F.binary_cross_entropy_with_logits(module.body(x), y))
    assert_alike(model.unpack(weights), module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_softmax_shows_in_a_scripted_module_too():
    assert network("scripted", 3).blueprint.last == ("softmax", "softmax")


@pytest.mark.parametrize("how", ["frozen", "flat", "eval", "no_grad"])
def test_a_backbone_rests_while_the_head_trains(how):
    model, rows = network("backbone", 3, how=how), sample(3)
    module, weights = trained(model, rows)
    layers = [x for x in module.modules() if not [*x.children()]]
    for layer in layers[-2:]:
        layer.train()
    x = torch.tensor(rows.x).float()
    if how == "no_grad":
        torch.nn.Sequential(*layers[:-2]).requires_grad_(False)
    whole = torch.nn.Sequential(*layers)
    plain_loop(module, lambda: F.cross_entropy(whole(x), torch.tensor(rows.y).long()))
    assert_alike(model.unpack(weights), module)
    assert (layers[1].running_var == 1).all()
    assert (layers[-2].running_var != 1).all()


def test_a_module_that_is_loaded_in_evaluation_mode_trains_whole():
    model = network("backbone", 3, how="loaded")
    parameters = model.unpack(trained(model, sample(3))[1])
    assert (parameters["0.1.running_var"] != 1).all()
    assert (parameters["0.4.running_var"] != 1).all()
    assert model.runner.traits.stochastic


@pytest.mark.parametrize("strategy", ["fedavg", "finetune", "gtv"])
def test_a_frozen_backbones_statistics_outlast_a_run(run, strategy):
    frame, settings = regressions([[1, 2, 0]] * 3), {"strategy": strategy, "rounds": 2}
    saved = run(as_file(frame), own("backbone", how="frozen"), settings, {"train.lr": 0.03})
    np.testing.assert_allclose(saved.parameters("s01")["0.1.running_var"], 1, 1e-5)


def test_the_ridge_spares_what_is_not_trained():
    model = network("backbone", 3, how="frozen")
    shrunk = [name for name, x in model.unpack(model.penalised).items() if x.any()]
    assert shrunk == ["1.1.weight", "1.1.bias"]


@pytest.fixture
def tokens():
    """Rows of three ids, of which the last may be missing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(1, 10, (40, 3)), dtype=float).add_prefix("t")
    frame.loc[::3, "t2"] = np.nan
    return frame.assign(y=np.where(frame["t0"] > 4, "yes", "no"), site=["a", "b"] * 20)


@pytest.mark.parametrize("name", ["packed", "uncast", "clamped", "from 1"])
def test_ids_reach_an_embedding_as_they_were_written(run, tokens, name):
    settings = as_file(tokens.assign(site="a")) | own("reader", name=name) | {"data.test": 0}
    before, saved = run(settings, {"train.lr": 1e-30}), run(settings)
    ids = torch.tensor(tokens.filter(regex="^t").fillna(0).to_numpy()).long()
    np.testing.assert_array_equal(saved.encode(tokens), ids)
    module, x = before.module("a"), ids if name == "uncast" else ids.float()
    plain_loop(
        module, lambda: F.cross_entropy(module(x), torch.tensor(tokens["y"] == "yes").long())
    )
    assert_alike(saved.parameters("a"), module)
    expected = module(x).softmax(1).detach()
    np.testing.assert_allclose(fedkin.load(saved.path).probabilities(tokens, "a"), expected, 1e-4)


@pytest.mark.parametrize(
    ("name", "ids"), [("mixed", [True, False, False]), ("binned", [False] * 3)]
)
@pytest.mark.parametrize("array", [False, True])
def test_other_inputs_are_still_standardised(run, tokens, name, ids, array):
    x = tokens.filter(regex="^t").fillna(1)
    np.savez("rows.npz", x=x, y=tokens["y"] == "yes")
    arrays = {"data.path": "rows.npz", "data.target": "y", "data.sites": 2}
    encoded = run(arrays if array else as_file(tokens), own("reader", name=name)).encode(
        "rows.npz" if array else x
    )
    assert (encoded == x.to_numpy()).all(axis=0).tolist() == ids


@pytest.mark.slow
def test_a_hugging_face_classifier_learns_from_ids(run, tokens):
    pytest.importorskip("transformers")
    adam = {"train.optimizer": "adam", "train.lr": 0.02, "rounds": 15}
    result = run(as_file(tokens), own("bert"), adam).result
    assert result["train"]["accuracy"] == 1
    assert not result["warnings"]


def test_a_private_run_refuses_ids(run, tokens):
    Path("book.csv").write_text("column,low,high,levels\nt0,0,9,\ny,,,no|yes\n")
    private = {"privacy.epsilon": 1, "data.codebook": "book.csv"}
    with pytest.raises(FedkinError, match="a private run rescales every number"):
        run(as_file(tokens), own("reader", name="uncast"), private)


def test_a_private_runs_noise_spares_a_frozen_backbone(run, tokens):
    Path("book.csv").write_text("column,low,high,levels\nt0,0,9,\ny,,,no|yes\n")
    model = {"model.name": f"{FILE}:backbone", "options": "how=frozen", "strategy": "fedavg"}
    private = {"privacy.epsilon": 1, "data.codebook": "book.csv", "rounds": 2}
    assert (run(as_file(tokens), model, private).parameters("a")["0.1.running_var"] == 1).all()


def test_a_stored_model_keeps_the_reading_that_it_was_trained_under(run, tokens):
    saved = run(as_file(tokens), own("ending", name="softmax"))
    given = saved.module("a")(torch.tensor(saved.encode(tokens)).float()).detach()
    np.testing.assert_allclose(saved.probabilities(tokens, "a"), given, 1e-5)
    description = json.loads((path := saved.path / "model.json").read_text())
    del description["model"]["blueprint"]["last"]  # as 0.1.0 wrote it
    path.write_text(json.dumps(description))
    old = fedkin.load(saved.path)
    np.testing.assert_allclose(old.probabilities(tokens, "a"), given.softmax(1), 1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "warning"),
    [
        ("logits", {}, None),
        ("sigmoid", {"data.standardize": False}, None),
        ("sigmoid", {}, "standardised target. Remove its last activation, or set data.standardize"),
        ("tanh", {}, "Whatever its weights"),
        ("softplus", {"task": "count"}, "the log of a rate. Remove its last activation."),
        ("across rows", {}, "depends on the other rows"),
        ("dropout", {}, "training=self.training"),
    ],
)
def test_what_would_train_wrongly_gets_a_warning(run, name, settings, warning):
    frame = regressions([[1, 2, 0]] * 2).assign(y=lambda x: x["y"].abs().round())
    saved = run(as_file(frame), own("ending", name=name), {"task": "regression"} | settings)
    assert [warning in x for x in saved.result["warnings"]] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda x: x.rename(columns={"t0": "t10"}), "'t10' comes before 't2'"),
        (lambda x: x.assign(t3=1), "the constant 't3' got left out"),
        (lambda x: x.assign(t0=x["y"]), "takes 't0' as integers, but a category"),
    ],
)
def test_a_sequence_that_is_not_as_written_gets_a_warning(run, tokens, change, warning):
    saved = run(as_file(change(tokens)), own("reader", name="uncast"))
    assert any(warning in x for x in saved.result["warnings"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (own("ending", name="one softmax"), "a softmax of one unit"),
        (own("ending", name="labels"), r"returns \(2,\) of integers"),
        (own("reader", name="packed", words=5), r"Site 'a'.*ids from 0 to below its size"),
        (own("reader", name="sorted"), "pass `enforce_sorted=False`"),
        (own("two_arguments"), "given the rows alone"),
        (own("reader", name="uncast") | {"data.text": "words"}, "Give the token ids as numbers"),
    ],
)
def test_what_cannot_work_gets_its_remedy(run, tokens, settings, message):
    words = {"words": ["red fox", "blue whale"] * 20} if "data.text" in settings else {}
    with pytest.raises(FedkinError, match=message):
        run(as_file(tokens.assign(**words)), settings)
