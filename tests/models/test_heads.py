"""A head goes by the order in which layers run, or by their names."""

import numpy as np
import pytest

import fedkin
from base.errors import FedkinError
from models.torch.blueprint import Blueprint
from models.torch.heads import head_tensors
from models.torch.modules import Builder
from strategies.settings import Settings

from support import ROOT, as_file, regressions

FILE = ROOT / "tests/models/heads_in_the_wild.py"
BRIEF = {"rounds": 3, "train.lr": 0.1, "train.steps": 2, "fedrep.steps": 2}
BRIEF |= {"ifca.clusters": 2, "ifca.prune": False}
OUT, SPARE = "out.weight out.bias", "spare.weight twin.weight"
NORM = "norm.weight norm.bias norm.running_mean norm.running_var"


def head_of(head, function="build", **options):
    blueprint = Blueprint(source=f"{FILE}:{function}", options=options, shape=(2,), classes=0)
    return {x for x in head_tensors(Builder.of(blueprint), head) if "num_batches" not in x}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("how", "head", "expected"),
    [
        ("plain", 1, OUT),
        ("plain", 2, f"{NORM} {OUT}"),
        ("plain", "norm", NORM),
        ("plain", "body", "body.0.weight body.0.bias body.2.weight body.2.bias"),
        ("plain", "body.0, out", f"body.0.weight body.0.bias {OUT}"),
        ("plain", "body.*.bias", "body.0.bias body.2.bias"),
        ("discarded", 1, f"{OUT} {SPARE} spare.bias"),
        ("twice", 1, f"{SPARE} spare.bias"),
        ("tied", 1, f"{SPARE} twin.bias"),
        ("tied", "spare", f"{SPARE} spare.bias"),
        ("frozen", 1, f"{OUT} frozen.weight frozen.bias"),
        ("functional", 1, OUT),
        ("bare", 1, "w b"),
        ("bare", "shift", "shift"),
        (
            "normed",
            1,
            "normed.bias " + " ".join(f"normed.parametrizations.weight.original{x}" for x in "01"),
        ),
        ("lstm", 1, "lstm.weight_ih_l0 lstm.weight_hh_l0 lstm.bias_ih_l0 lstm.bias_hh_l0"),
    ],
)
def test_the_head_does_not_depend_on_the_order_of_declaration(how, head, expected, backwards):
    assert head_of(head, how=how, backwards=backwards) == {*expected.split()}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_script_has_the_same_head():
    assert head_of(1, "traced", backwards=True) == {*OUT.split()}


@pytest.fixture
def settings():
    frame = regressions([[2, -1, 0], [-2, 1, 1]] * 2, rows=30)
    return as_file(frame) | BRIEF | {"model.name": f"{FILE}:build"}


def differing(saved):
    first, second = saved.parameters("s00"), saved.parameters("s01")
    return {name for name in first if not np.array_equal(first[name], second[name])}


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["ifca", "fedrep"])
@pytest.mark.parametrize(("head", "own"), [(1, OUT), ("body.0", "body.0.weight body.0.bias")])
def test_either_order_of_declaration_gives_the_same_models(run, settings, strategy, head, own):
    way = {"strategy": strategy, f"{strategy}.head": head}
    one, other = (run(settings, way, options=f"backwards={x}") for x in ("false", "true"))
    assert differing(one) == differing(other) == {*own.split()}
    rows = regressions([[2, -1, 0]], seed=1)
    other.join(rows.drop(columns="site"), "new")
    np.testing.assert_allclose(one.predict(rows), other.predict(rows), atol=1e-5)
    assert other.parameters("s00")["out.weight"].shape == (1, 4)


def test_two_methods_of_one_run_have_their_own_heads(run, settings):
    heads = {"ifca.head": "body.0", "fedrep.head": "norm"}
    both = run(settings, heads, strategy="fedrep", baselines="ifca")
    assert differing(both) == {*NORM.split()}
    assert both.result["baselines"]["ifca"]["test"] == run(settings, heads).result["test"]


def test_the_built_in_mlp_may_keep_its_first_layer(run, settings):
    saved = run(settings, {"model.name": "mlp", "fedrep.head": "0.*"}, strategy="fedrep")
    assert differing(saved) == {"0.weight", "0.bias"}


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ({"ifca.head": "fc"}, "no layer 'fc'.*: 'body.0', 'body.2', 'norm', 'out'"),
        ({"ifca.head": "out,spare"}, "runs no layer 'spare'"),
        ({"ifca.head": 4}, "leaves no layer"),
        ({"ifca.head": "fc", "model.name": "linear"}, "linear model has no layer 'fc'"),
        ({"strategy": "fedrep", "fedrep.head": ["body", "norm", "out"]}, "no layer left"),
        ({"strategy": "fedrep", "fedrep.head": "all"}, "no layer left"),
    ],
)
def test_a_head_that_cannot_be_is_explained(run, settings, way, message):
    with pytest.raises(fedkin.FedkinError, match=message):
        run(settings, way)


def test_a_number_is_never_a_name():
    assert Settings.load({"ifca.head": "2"}).ifca.head == 2
    for head in 0, "0", "-1", 1.5:
        with pytest.raises(FedkinError, match="a whole number > 0 or all or names of layers"):
            Settings.load({"ifca.head": head})
