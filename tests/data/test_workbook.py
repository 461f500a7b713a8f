"""Formulas and merged cells in xlsx workbooks."""

import re
import zipfile

import openpyxl
import pytest
from support.column_kinds import HEIGHTS

from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.errors import InputError


def write_workbook(path, rows, merged_ranges=(), formula_xml=None):
    """`formula_xml` replaces each formula's cell, to give it the saved value that openpyxl cannot write."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, re.sub(r'(<c r="\w+")><f>.*?</c>', formula_xml, xml) if formula_xml else xml)
    return path


@pytest.mark.parametrize("formula_xml", [None, r"\1><f>A2+5</f><v>0</v></c>"], ids=["no value", "placeholder"])
def test_formula_without_saved_value_is_rejected(tmp_path, formula_xml):
    path = write_workbook(tmp_path / "a.xlsx", [["height"], [160], ["=A2+5"], [170]], formula_xml=formula_xml)
    with pytest.raises(InputError, match="formula in cell A3 has no saved value"):
        read_dataset(path, HEIGHTS)


@pytest.mark.parametrize(
    ("formula_xml", "expected"),
    [(r"\1><f>A2+5</f><v>165</v></c>", [160, 165, 170]), (r'\1 t="str"><f>""</f><v></v></c>', [160, 170])],
)
def test_formula_gives_its_saved_value(tmp_path, formula_xml, expected):
    path = write_workbook(tmp_path / "a.xlsx", [["height"], [160], ["=A2+5"], [170]], formula_xml=formula_xml)
    assert read_dataset(path, HEIGHTS).columns["x"].tolist() == expected


def test_merged_cells_are_filled_down(tmp_path):
    rows = [["Class 3b"], ["sex", "height"], ["f", 160], [None, 162], [None, 171], ["m", 176], [None, 180], [None, 169]]
    path = write_workbook(tmp_path / "a.xlsx", rows, ["A1:B1", "A3:A5", "A6:A9"])
    dataset = read_dataset(path, HEIGHTS, DataOptions(labels="sex"))
    assert (dataset.labels.tolist(), dataset.dropped_row_count) == ([0, 0, 0, 1, 1, 1], 0)
    with pytest.raises(InputError, match="as merged cells are exported"):
        read_dataset(write_workbook(path, rows), HEIGHTS, DataOptions(labels="sex"))


def test_numeric_cells_never_have_grouped_thousands(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [["mass"], [813], [1.084], [1.177]])
    for decimal in (None, ","):
        assert read_dataset(path, HEIGHTS, DataOptions(decimal=decimal)).columns["x"].tolist() == [813, 1.084, 1.177]
