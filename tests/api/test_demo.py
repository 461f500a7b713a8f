import re

import numpy as np
import pytest
from support.snapshots import assert_matches_snapshot

import workbench
from workbench.cli import main


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo") / "demo"
    assert main(["demo", "--out", str(output_directory)]) == 0
    return workbench.load(output_directory)


def test_demo_matches_snapshot(demo):
    assert_matches_snapshot("demo", demo.folder)


def test_tables_match_the_textbook_values(demo):
    three_coins, two_coins, ten_tosses, heights = (
        np.array([row[1:] for row in example["rows"]]) for example in demo["examples"]
    )
    assert three_coins[:, :3] == pytest.approx(np.array([[0.5, 0.6, 0.6], [0.4064, 0.5368, 0.6432]]), abs=5e-5)
    assert three_coins[:, -1] == pytest.approx(6 * np.log(0.6) + 4 * np.log(0.4))
    assert two_coins[1:, :2] == pytest.approx(np.array([[0.3465, 0.5287], [0.44, 0.44], [0.4, 0.5]]), abs=1e-3)
    assert ten_tosses[[1, 2, 4], :2] == pytest.approx(np.array([[0.71, 0.58], [0.80, 0.52], [0.80, 0.45]]), abs=5e-3)
    assert heights[0, 1:3] == pytest.approx([64.2673, 69.6543], abs=0.01)
    assert "bad" not in [example["tone"] for example in demo["examples"]]


def test_stock_pyro_is_shown_on_coins_and_heights(demo):
    for example in demo["examples"][2:]:
        rows = {label: values for label, *values in example["rows"]}
        assert rows["pyro-map"] == pytest.approx(rows["map"], abs=2e-3)
        assert rows["pyro-svi"][-1] == pytest.approx(rows["svi"][-1], abs=0.2)
        assert rows["pyro-nuts, short run"][-1] == pytest.approx(rows["mcmc"][-1], abs=1)


def test_mcmc_draws_spread_along_the_ridge(demo):
    pi, p, q = np.array(demo["examples"][0]["ridge"]["draws"])
    heads_by_b, heads_by_c = pi * p, (1 - pi) * q
    assert (heads_by_b - heads_by_c).std() > 1.5 * (heads_by_b + heads_by_c).std()


def test_index_links_to_every_report(demo):
    links = set(re.findall(r'<a href="([^#"]+)"', (demo.folder / "index.html").read_text()))
    assert links == {str(page.relative_to(demo.folder)) for page in demo.folder.glob("*/report.html")}
    assert len(links) == 9
    assert not any(".partial" in (demo.folder / link).read_text() for link in links)
