"""The checks for columns that may be misread, and for those that sites write in different ways.

Each module holds one subject's checks, with their detection, wording and remedy. Three modules run
them: `one_site` on a site's own table, `all_sites` on the answers to the survey, and `new_rows` on
rows that are given to a saved run. The readers call those that need a file as it was written.

Every threshold here is a rule of thumb. benchmarks/inputs counts false alarms and misses.
"""
