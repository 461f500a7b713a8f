"""A table as a CSV file."""

import codecs

from workbench.reporting.document import Table
from workbench.utils.csv_writer import format_csv


def render_table(table: Table) -> bytes:
    header, *rows = table.export_values()
    content = format_csv(header, [[row[index] for row in rows] for index in range(len(header))])
    return content if content.isascii() else codecs.BOM_UTF8 + content  # Excel detects UTF-8 only by the mark
