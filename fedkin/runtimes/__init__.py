"""Where a run happens. Each runtime takes prepared settings, and leaves a run folder or raises."""

from collections.abc import Callable

from fedkin.runtimes.embedded import run_embedded
from fedkin.runtimes.simulation import run_simulation
from strategies.settings import Settings

RUNTIMES: dict[str, Callable[[Settings], None]] = {
    "embedded": run_embedded,
    "simulation": run_simulation,
}
