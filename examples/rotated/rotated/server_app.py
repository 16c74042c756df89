"""A ServerApp that runs each strategy from the same start."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fedkin.flower import IFCA, GTVMin
from rotated.task import network

STRATEGIES = {"FedAvg": FedAvg, "IFCA": IFCA, "GTVMin": GTVMin}

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    arrays, rounds = ArrayRecord(network().state_dict()), int(context.run_config["rounds"])
    for name in str(context.run_config["strategies"]).split():
        result = STRATEGIES[name]().start(grid, arrays, num_rounds=rounds)
        accuracy = result.evaluate_metrics_clientapp[rounds]["test_accuracy"]
        groups = len(set(getattr(result, "groups", {0: 0}).values()))
        print(f"{name}: test accuracy {accuracy:.3f}, groups {groups}")
