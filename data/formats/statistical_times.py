"""The numbers that Stata, SPSS and SAS show as dates or durations.

pyreadstat knows only some of their formats, and takes 47 hours for 23 o'clock. Stata's weeks,
months, quarters and years stay numbers.
"""

import re

import numpy as np

from base.arrays import Array
from data.tables.cells import DAY

_SAS_DAYS = (
    "DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYMON|MON(YY|TH|NAME)|YEAR|QTRR?"
    "|(WORD|WEEK)DAT[EX]|WEEKDAY|DOWNAME|JUL(DAY|IAN)|..?8601DA|NLDATE[A-Z]*|EURDF(?!DT)[A-Z]+"
)
_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|..?8601D[TNXZ]|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
)
#: By program: the formats, the seconds in their unit, and for a date the day that is 0.
_FORMATS: dict[str, list[tuple[str, float, str]]] = {
    "Stata": [
        ("%-?t?d.*", DAY, "1960"),
        ("%-?tc_*H[Hh][HhMmSsAaPp:._]*", 0.001, ""),
        ("%-?t[cC].*", 0.001, "1960"),
    ],
    "SPSS": [
        ("[AEJS]?DATE|DATETIME|YMDHMS|(MO|Q|WK)YR", 1, "1582-10-14"),
        ("[DM]?TIME", 1, ""),
    ],
    "SAS": [
        (_SAS_DAYS, DAY, "1960"),
        (_SAS_MOMENTS, 1, "1960"),
        ("TIME(AMPM)?|HHMM|MMSS|HOUR|TOD|..?8601(TM|TZ|LZ)|NLTIM(E|AP)", 1, ""),
    ],
}
#: In seconds, far beyond the year 9999.
_FARTHEST = 1e15


def as_times(cells: list[float | None], program: str, shown_as: str) -> Array | None:
    """Return dates, or durations in days; or None if the format is neither."""
    for formats, seconds, epoch in _FORMATS[program]:
        if re.fullmatch(rf"({formats})\d*\.?\d*", shown_as):
            values = np.array(cells, float)
            if not epoch:
                return np.asarray(values / (DAY / seconds))
            elapsed = values.clip(-_FARTHEST / seconds, _FARTHEST / seconds) * (1000 * seconds)
            return np.asarray(np.datetime64(epoch) + elapsed.round().astype("m8[ms]"))
    return None
