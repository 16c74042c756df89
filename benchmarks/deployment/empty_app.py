"""A Flower app that does nothing but exchange empty messages. It imports nothing of fedkin's."""

from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

server = ServerApp()
client = ClientApp()


@client.train()
def reply(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    Path(str(config["out"])).mkdir(parents=True)
    for round in range(1, int(config["rounds"]) + 1):
        grid.send_and_receive([Message(RecordDict(), x, "train") for x in grid.get_node_ids()])
        with Path(str(config["out"]), "run.log").open("a") as log:
            log.write(f"average {round}/{config['rounds']}\n")
