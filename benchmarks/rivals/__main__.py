"""All methods beside their rivals. README.md beside it has the figures."""

from benchmarks.plan import main
from benchmarks.rivals import mixtures, table

if __name__ == "__main__":
    main(__doc__, {"table": table.measure, "mixtures": mixtures.measure})
