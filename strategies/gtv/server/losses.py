"""What the server knows of the sites' objectives."""

from dataclasses import dataclass

import numpy as np

from base.arrays import Array, Json, group_sums
from models.families.base import RowWise
from models.families.categorical import lacking
from models.linear.model import Linear
from strategies.engine import Job, Plan, Request, ask
from strategies.engine.steps import Step
from strategies.gtv.maths.certificate import CurvatureBounds
from strategies.gtv.maths.coupling import Coupling
from strategies.gtv.maths.systems import Metric
from strategies.gtv.site.objectives import RowSet, is_small
from strategies.gtv.site.solving import measure
from strategies.linear.quadratics import Quadratic

#: The least pull, as a share of the balanced one. It keeps a flat objective's problem well-posed.
FAINT = 1e-9
#: A site's pull is at most this many times the stiffness of its edges. Tuned.
_MOST_PULL = 5
#: Curvatures that differ by more than this factor get a pull each. Tuned.
_UNEVEN = 30
#: An objective below this share of that at zero weights is rounding error.
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True)
class Losses:
    """The sites' sizes and curvatures, from which the solvers take their step sizes.

    The defaults are for a network, which has no fixed curvature.
    """

    rows: RowSet
    counts: Array
    """Each site's labelled rows."""
    bounds: CurvatureBounds | None = None
    """Known for a linear model, whose sites solve their problems exactly."""
    curvature: float = 1.0
    """The typical curvature."""
    rho: float = 0.2
    """A pull that balances the objectives."""
    distance: float = 1.0
    """The order of the distance between two unrelated models."""
    shape: Metric | None = None
    """If the inputs' scales differ, each direction's curvature, relative to the typical."""
    lr: float | None = None
    """A network's learning rate."""
    classes: Array | None = None
    """For a linear classifier, each site's rows of each class."""
    quadratics: Quadratic | None = None
    """The objectives themselves, if the sites have sent summaries. No solve then needs them."""
    validation: Quadratic | None = None

    @property
    def exact(self) -> bool:
        """Whether the sites solve their problems exactly, as they do for a linear model."""
        return self.bounds is not None

    @property
    def labelled(self) -> Array:
        return self.counts > 0

    @property
    def options(self) -> Json:
        return {"rows": self.rows, "lr": self.lr}

    @property
    def unevenness(self) -> float:
        """The ratio of the largest curvature to the least."""
        return float(self.shape.sizes.max() / self.shape.sizes.min()) if self.shape else 1.0

    def damped(self, hessians: Array, share: float) -> Array:
        """Add this share of the balanced pull to Hessians, so that flat directions stay put."""
        shape = self.shape.power(1) if self.shape else np.eye(hessians.shape[1])
        return hessians + share * self.rho * shape

    def smoothing(self, coupling: Coupling) -> dict[str, Array]:
        """Give half a row to a class that a whole part of the graph lacks, as a site alone does.

        Its intercepts would otherwise have no finite optimum.
        """
        if self.classes is None:
            return {}
        parts = coupling.graph.components
        shares = lacking(group_sums(self.classes, parts))[parts] * self.labelled[:, None]
        return {"smoothing": shares} if shares.any() else {}

    def pulls(self, coupling: Coupling, size: int) -> Metric:
        """Return ADMM's pull on each site. Weak edges need only a weak one.

        A site without rows has nothing to say, so the server alone finds its model.
        """
        curvatures = self.shape.sizes[0] if self.shape else np.ones(1)
        # Models differ less in a direction in which the objectives curve more.
        stiffness = [coupling.site_stiffness(self.distance / x**0.5, size) for x in curvatures]
        rho = self.rho * curvatures
        # A bound on the norm may have to hold a site firmly, however weak its edges are.
        most = _MOST_PULL * np.column_stack(stiffness) + (1 if coupling.radius else FAINT) * rho
        sizes = most * rho / (most + rho) * np.where(self.labelled, 1, FAINT)[:, None]
        return Metric(sizes, self.shape.axes if self.shape else None)


def ask_all(job: Job, step: Step, options: Json, **shared: Array) -> Plan[dict[str, Array]]:
    """Make an exchange in which every site must answer, and return their arrays."""
    return (yield from ask(job, Request(step, shared, options=options, attendance="all"))).own


def survey(job: Job, rows: RowSet) -> Plan[Losses]:
    """Ask the sites for their row counts and, for a linear model, their curvatures."""
    model, unscaled = job.model, is_small(job) and not job.settings.data.standardize
    options = {"rows": rows, "linear": False, "moments": job.schema.width + 1 if unscaled else 0}
    if isinstance(model, Linear):
        options |= {"linear": True, "outputs": model.columns, "quadratic": model.family.quadratic}
    own = yield from ask_all(job, measure, options)
    if not isinstance(model, Linear) or not own["rows"].any():
        return Losses(rows, own["rows"])
    return _of_linear(job, model, rows, own)


def _of_linear(job: Job, model: Linear, rows: RowSet, own: dict[str, Array]) -> Losses:
    family, labelled = model.family, own["rows"] > 0
    if not (at_zero := job.schema.events / (job.schema.rows or 1)):
        assert isinstance(family, RowWise)
        at_zero = family.curvature(np.zeros(model.columns))[0, 0]
    # Without a ceiling nothing is certified, and the typical curvature stands in for one.
    bounded = family.curvature_bounds[1] < np.inf
    ceiling = family.curvature_bounds[1] if bounded else at_zero
    bounds = CurvatureBounds(
        convexity=_convexity(model, own) * labelled * bounded,
        smoothness=ceiling * own["spread"][:, 2] + 2 * model.ridge * labelled,
        negligible=_NEGLIGIBLE * (float(own["loss"].sum()) or 1),
        intercepts=model.columns if model.classes else 0,
    )
    usual = {name: values[labelled].mean(axis=0) for name, values in own.items()}
    least, curvature, most = at_zero * usual["spread"] + 2 * model.ridge
    # Sites with few rows have flat directions, which their neighbours fill in.
    rho = (max(least, curvature / 5) * most) ** 0.5 / 2
    shape = None
    if "moments" in usual:
        hessian = at_zero * _second_moments(model, *usual["moments"])
        sizes, axes = np.linalg.eigh(hessian + np.diag(2 * model.ridge * model.penalised))
        sizes = np.maximum(sizes, 1e-15 * sizes[-1])
        if sizes[-1] > _UNEVEN * sizes[0]:
            curvature = np.exp(np.log(sizes).mean())
            rho, shape = curvature / 2, Metric(sizes[None] / curvature, axes)
    # What a common intercept explains says nothing of how models differ.
    explained = usual["intercept_gradient"][-1] ** 2 / (2 * at_zero)
    unexplained = max(usual["loss"] - explained, 1e-12 * usual["loss"])
    distance = float(unexplained / curvature) ** 0.5 or 1.0
    classes = _class_counts(model, own) if model.classes else None
    return Losses(
        rows, own["rows"], bounds, float(curvature), rho, distance, shape, classes=classes
    )


def _convexity(model: Linear, own: dict[str, Array]) -> Array:
    """Return each constant of strong convexity; a classifier's is that of its weights alone."""
    if model.classes:
        return np.full(len(own["rows"]), 2 * model.ridge)
    # Where rounding hides the least eigenvalue, the ridge still bounds it: the objective curves by
    # the floor along the intercept at the mean row, whose squared length is below `largest`.
    floor, ridge, largest = model.family.curvature_bounds[0], 2 * model.ridge, own["spread"][:, 2]
    assured = floor * ridge / (ridge + floor * largest) if ridge else 0
    return np.maximum(own.get("convexity", floor * own["spread"][:, 0]), assured)


def _class_counts(model: Linear, own: dict[str, Array]) -> Array:
    """Return each site's rows of each class, from its loss and its gradient at zero.

    At zero, the loss gives the rows' mean weight. An intercept's gradient is an even share of that,
    less the class's share.
    """
    whole = own["loss"][:, None] / np.log(model.classes)
    shares = whole / model.classes - own["intercept_gradient"]
    shares = np.hstack([whole - shares, shares]) if model.columns == 1 else shares
    return np.asarray(np.round(shares * own["rows"][:, None], 4))


def _second_moments(model: Linear, means: Array, squares: Array) -> Array:
    """Return the mean of x x' for each output's weights, as if the inputs were independent."""
    variances = np.where(squares > 0, np.maximum(squares - means**2, 1e-12 * squares), 1)
    variances[-1] = 0  # the intercept's
    moments, places = np.zeros((model.size, model.size)), model.places
    moments[places[:, :, None], places[:, None]] = np.outer(means, means) + np.diag(variances)
    return moments
