"""Every public name. `fedkin` loads them from here on first use."""

from base.errors import FedkinError
from client_app.exit import app as site_app
from data.sites import Site
from fedkin.api import compare, connect, describe, load, run, study
from fedkin.checks.suite import check
from fedkin.saved.run import Run
from fedkin.sweeping.runs import sweep
from strategies.baselines.oneshot.server import OneShot
from strategies.baselines.sattler.server import Sattler
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.engine.contract import Fit, Job, Part, Pick, common, personal
from strategies.engine.lanes import together
from strategies.engine.plans import Phase, Plan, Replies, Request, State, ask
from strategies.engine.steps import Given, batch_step, step
from strategies.fmtc.server.method import FMTC
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.mixed.server import Mixed, Pooled
from strategies.settings import project
from strategies.shared.method import Method
from strategies.shared.training import learning_rate, train

__version__: str = project()["version"]

__all__ = [
    "FMTC", "IFCA", "FedAvg", "FedkinError", "FineTune", "Fit", "GTVMin", "Given", "Job", "Local",
    "Method", "Mixed", "OneShot", "Part", "Phase", "Pick", "Plan", "Pooled", "Replies", "Request",
    "Run", "Sattler", "Site", "State", "__version__", "ask", "batch_step", "check", "common",
    "compare", "connect", "describe", "learning_rate", "load", "personal", "run", "site_app",
    "step", "study", "sweep", "together", "train",
]  # fmt: skip
