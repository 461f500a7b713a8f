import pytest

from workbench.reporting.number_format import build_estimate_cell


@pytest.mark.parametrize(
    ("value", "error", "expected_text"),
    [
        (64.2673, 0.213, "64.27 (0.21)"),
        (64.2673, 0.0996, "64.27 (0.10)"),
        (-0.0004, 0.5, "0.00 (0.50)"),
        (-1234.56, 78.9, "−1235 (79)"),
        (1e9 + 0.123456, 0.004, "1000000000.1235 (0.0040)"),
        (1.23456e-12, 2e-14, "1.235e−12 (2.0e−14)"),
        (0.540012, None, "0.5400"),
        (0.5, 0.0, "0.5000"),
        (None, None, "–"),
    ],
)
def test_precision_follows_the_standard_error(value, error, expected_text):
    assert build_estimate_cell(value, error).text == expected_text


@pytest.mark.parametrize(
    ("value", "error", "expected_text"),
    [
        (9.2e-7, 9.3e-8, "9.20e−07 (9.3e−08)"),
        (9.2e-7, None, "9.200e−07"),
        (0.5, 2e-6, "0.5000000 (0.0000020)"),
        (9.2e-7, 0.001, "0.00000 (0.00100)"),
        (0.0, None, "0.00000"),
    ],
)
def test_shared_decimals_do_not_round_an_estimate_to_zero(value, error, expected_text):
    assert build_estimate_cell(value, error, decimals=5).text == expected_text
