from benchmarks.encoders.tables import classification, clustering, cost
from benchmarks.plan import main

if __name__ == "__main__":
    parts = {"clustering": clustering, "classification": classification, "cost": cost}
    main("FMTC and IFCA with and without a pretrained encoder.", parts)
