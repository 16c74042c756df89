"""What each specialised kernel of local training gains over the next more general one."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.plan import Plan, main
from benchmarks.tools import print_table
from data.sites import Rows
from models.base import Trainable
from models.families.registry import FAMILIES
from models.linear.model import Linear
from models.mlp import MLP
from models.sgd import gram_kernel, numpy_kernel, torch_kernel
from models.sgd.spec import LocalTraining, Start
from models.torch.blueprint import Blueprint
from models.torch.modules import Builder, layout
from models.torch.network import Network

_STEPS = LocalTraining(lr=0.05, steps=10)
_TEN_CLASSES = {"family": FAMILIES["multinomial"], "classes": 10, "ridge": 0}


def measure(plan: Plan) -> None:
    linear = Linear(inputs=10, family=FAMILIES["gaussian"], classes=0, ridge=0.001)
    mnist, digits = (
        MLP.model_validate(_TEN_CLASSES | {"inputs": n, "hidden": 200}) for n in (784, 64)
    )
    blueprint = Blueprint(source="mlp", options={"hidden": 200}, shape=(64,), classes=10)
    tensors = layout(Builder.of(blueprint))
    module = Network.model_validate(_TEN_CLASSES | {"blueprint": blueprint, "tensors": tensors})
    tables, images, small = _sites(linear, 40, 30), _sites(mnist, 12, 100), _sites(digits, 25, 48)

    def singly(model: Trainable, starts: list[Start]) -> Callable[[], object]:
        return lambda: [numpy_kernel.descend(model, start, _STEPS) for start in starts]

    pairs: dict[tuple[str, str, str], tuple[Callable[[], object], ...]] = {
        ("NumPy", "torch", "the demo's MLP, 48 rows"): (
            singly(digits, small),
            lambda: [torch_kernel.descend(module, start, _STEPS) for start in small],
        ),
        ("NumPy on a stack", "NumPy, site by site", "a linear model, 30 rows"): (
            partial(numpy_kernel.descend_stack, linear, tables, _STEPS),
            singly(linear, tables),
        ),
        ("Gram form", "NumPy, site by site", "MNIST's MLP, 100 rows"): (
            partial(gram_kernel.descend, mnist, images, _STEPS),
            singly(mnist, images),
        ),
    }
    torch.set_num_threads(1)
    rows = []
    for (kernel, general, case), both in pairs.items():
        with threadpool_limits(1):
            turns = [[*map(_seconds, both)] for _ in range(5 if plan.quick else 25)]
        quick, slow = np.median(turns, axis=0)
        rows.append(
            {
                "kernel": kernel,
                "against": general,
                "on": case,
                "times as fast": f"{slow / quick:.1f}",
            }
        )
    print_table("Ten full-batch steps on one core; medians of alternating turns", rows)


def _sites(model: Linear | MLP, sites: int, rows: int) -> list[Start]:
    rng = np.random.default_rng(0)
    x = rng.random((sites, rows, model.inputs)).astype(model.dtype)
    y = rng.integers(model.classes or 2, size=(sites, rows)).astype(float)
    return [Start(model.random(rng), Rows(*site)) for site in zip(x, y, strict=True)]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main(__doc__, {"kernels": measure})
