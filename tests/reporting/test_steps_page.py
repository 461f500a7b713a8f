"""The report of `steps`, in a browser."""

import numpy as np
import pytest

from workbench import report, steps


@pytest.fixture
def open_report(browser_page):
    """Yield a function that opens a result's report. A script error or a network request fails the test."""
    errors = []
    browser_page.on("pageerror", lambda error: errors.append(error))
    browser_page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))

    def open_page(result):
        browser_page.goto((result.folder / "report.html").as_uri())
        return browser_page

    yield open_page
    assert errors == []


def measure_distance(page, marker, curve):
    """Return the distance in SVG units between the elements that two selectors match."""
    return page.evaluate(
        """([marker, curve]) => {
            const [{cx, cy}, path] = [document.querySelector(marker), document.querySelector(curve)];
            const points = Array.from({length: 3e3}, (_, i) => path.getPointAtLength(path.getTotalLength() * i / 3e3));
            return Math.min(...points.map((p) => Math.hypot(p.x - cx.baseVal.value, p.y - cy.baseVal.value)));
        }""",
        [marker, curve],
    )


def test_slider_updates_fit_bound_and_tables(open_report, tmp_path):
    result = steps("two-coins", [3, 2, 1, 3, 2], trials=5, init={"probs": [0.2, 0.7]}, max_iter=3, out=tmp_path / "run")
    page = open_report(result)
    assert "0.00512" in page.locator(".tables").inner_text()
    assert page.locator(".formula img").count() == 7
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    fit_layers, marker_ys = set(), []
    for step in result["steps"][:3]:
        assert f"{step['estimate']['probs'][0]:.5f}" in page.locator(".estimate").inner_text()
        assert f"{step['responsibilities'][2][0]:.4f}" in page.locator(".tables").inner_text()
        assert measure_distance(page, ".current-estimate", ".objective") < 1
        assert measure_distance(page, ".next-estimate", ".lower-bound") < 1
        fit_layers.add(page.locator(".fit .frame-layer").inner_html())
        marker_ys += [
            float(page.locator(marker).get_attribute("cy")) for marker in (".current-estimate", ".next-estimate")
        ]
        page.get_by_role("slider").press("ArrowRight")
    assert len(fit_layers) == 3
    assert (np.diff(marker_ys) < 0).all()  # the y axis of SVG points downward
    assert page.locator("output").inner_text() == "after step 3 of 3"
    page.get_by_role("button", name="Play").click()
    page.get_by_text("after step 1 of 3").wait_for()


def test_user_text_is_escaped_and_page_fits_narrow_viewport(open_report, tmp_path):
    name, response = "<img src=x onerror=alert(1)>", "</script><b>是"
    responses = np.random.default_rng(0).choice([response, "no"], (3, 30)).tolist()
    result = steps(
        "latent-class", dict(zip([name, "b", "c"], responses, strict=True)), max_iter=2, out=tmp_path / "run"
    )
    page = open_report(result)
    page.set_viewport_size({"width": 380, "height": 700})
    assert name in page.locator(".tables").inner_text()
    assert response in page.locator(".tables").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_report_is_reproduced_from_saved_results_and_has_static_form(tmp_path):
    directory = steps("heights", [1, 2, 3, 7, 8, 10], max_iter=2, out=tmp_path / "run").folder
    original_page = (directory / "report.html").read_bytes()
    (directory / "report.html").unlink()
    report(directory)
    assert (directory / "report.html").read_bytes() == original_page
    assert "Iteration 2" in (directory / "report.md").read_text(encoding="utf-8")
    assert (directory / "figures" / "bounds.svg").is_file()
