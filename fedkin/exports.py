"""Every public name. `fedkin` loads them from here on first use."""

from client_app.handlers import app as site_app
from data.errors import FedkinError
from data.sites import Site
from fedkin.api import compare, connect, load, run
from fedkin.checks.suite import check
from fedkin.saved import Run
from fedkin.sweeping.runs import sweep
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.contract import (
    Fit,
    Job,
    Part,
    Phase,
    Pick,
    Plan,
    Replies,
    Request,
    State,
    ask,
    common,
    personal,
)
from strategies.fmtc.server.method import FMTC
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.method import Method
from strategies.oneshot.server import OneShot
from strategies.sattler.server import Sattler
from strategies.settings import project
from strategies.steps import Given, batch_step, step
from strategies.together import together
from strategies.training import train

__version__: str = project()["version"]

__all__ = [
    "FMTC",
    "IFCA",
    "FedAvg",
    "FedkinError",
    "FineTune",
    "Fit",
    "GTVMin",
    "Given",
    "Job",
    "Local",
    "Method",
    "OneShot",
    "Part",
    "Phase",
    "Pick",
    "Plan",
    "Replies",
    "Request",
    "Run",
    "Sattler",
    "Site",
    "State",
    "__version__",
    "ask",
    "batch_step",
    "check",
    "common",
    "compare",
    "connect",
    "load",
    "personal",
    "run",
    "site_app",
    "step",
    "sweep",
    "together",
    "train",
]
