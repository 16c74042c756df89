from benchmarks.plan import main
from benchmarks.privacy import utility

if __name__ == "__main__":
    parts = {"small": utility.small_sites, "tables": utility.tables}
    main("What privacy costs, and whether its claim holds.", parts)
