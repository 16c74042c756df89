"""Flower's entry point on the server."""

import logging
import sys

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from base.errors import FedkinError
from base.logs import log, log_warnings, logging_to
from base.screen import Screen
from server_app.report.summary import summary
from server_app.run import prepare, serve
from server_app.run_folder.folder import REPORT

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    logging.getLogger("flwr").addFilter(_without_traceback)
    # Flower relays this output line by line, so it gets no progress bar.
    with logging_to(Screen(sys.stdout, terminal=False)):
        folder = serve(grid, prepare(context.run_config))
        result = folder.result()
        log_warnings(*result.warnings)  # A resumed run has not yet shown its earlier ones.
        log.info("\n%s\n", summary(result, folder.path / REPORT, warned=True))


def _without_traceback(record: logging.LogRecord) -> bool:
    """Flower marks a run as failed only if it raises. Bad input needs its message alone."""
    if record.exc_info and isinstance(error := record.exc_info[1], FedkinError):
        record.msg, record.args, record.exc_info = str(error), None, None
    return True
