from benchmarks.answer import auto, pooling, rows, tables, verdicts
from benchmarks.plan import main

if __name__ == "__main__":
    parts = {"auto": auto.measure, "verdicts": verdicts.measure, "rows": rows.measure}
    parts |= {"tables": tables.measure, "pooling": pooling.measure}
    main("From files to an answer.", parts)
