"""A workbook's formulas that have no value. calamine gives them as empty cells.

They are found in the workbook's XML. The old xls format has none, so there they count as missing.
"""

from zipfile import ZipFile

from data.formats import ods_xml, sheet_xml
from data.formats.grids import Header


def faults_in(archive: ZipFile, sheet: str, header: Header) -> dict[str, str]:
    """Return, as `Table.faults`, the columns with a formula that is broken or not calculated."""
    faults: dict[str, str] = {}
    places = *sheet_xml.without_values(archive, sheet), *ods_xml.without_values(archive, sheet)
    for row, column in places:
        if row >= header.last and column < len(header.names) and header.names[column]:
            faults.setdefault(
                header.names[column],
                f"has a formula with no value, in line {row + 1}. Open the workbook in a "
                "spreadsheet, mend any broken formula and save it",
            )
    return faults
