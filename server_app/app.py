"""Flower's entry point on the server."""

import logging
import sys

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from base.errors import FedkinError
from base.logs import log, logging_to
from server_app.report.summary import summary
from server_app.run import prepare, serve
from server_app.run_folder.folder import REPORT

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    logging.getLogger("flwr").addFilter(_without_traceback)
    with logging_to(logging.StreamHandler(sys.stdout)):
        folder = serve(grid, prepare(context.run_config))
        log.info("\n%s\n", summary(folder.result(), folder.path / REPORT))


def _without_traceback(record: logging.LogRecord) -> bool:
    """Flower marks a run as failed only if it raises. Bad input needs its message alone."""
    if record.exc_info and isinstance(error := record.exc_info[1], FedkinError):
        record.msg, record.args, record.exc_info = str(error), None, None
    return True
