"""Before any fit: a user's torch module is tried out, and the encoding made to suit it."""

from dataclasses import replace

from base.errors import FedkinError, listing
from base.logs import log
from models.torch.network import Network
from models.torch.suiting import id_columns, misfits, with_ids
from server_app.startup.session import Session


def suited(session: Session) -> Session:
    job = session.job
    wanted = job.settings.model.from_file and job.schema.target.task != "clustering"
    if not (wanted and isinstance(model := job.model, Network)):
        return session
    constant = [name for name, why in session.data.left_out.items() if "constant" in why]
    session.federation.warn(*misfits(model, job.schema, constant))
    for activation in set(model.blueprint.last) - {"none"}:
        log.info("  the module returns probabilities, so its %s is undone for the loss", activation)
    if not (ids := id_columns(model, job.schema)):
        return session
    if job.settings.privacy.private:
        raise FedkinError(
            f"{model.blueprint.source} takes {listing(ids, 4)} as integers, and a private run "
            "rescales every number. Make them categories in data.codebook, and give their "
            "one-hot inputs to a Linear layer in place of the Embedding."
        )
    log.info("  the module takes %s as integers, which are not standardised", listing(ids, 4))
    return session._replace(job=replace(job, schema=with_ids(model, job.schema)))
