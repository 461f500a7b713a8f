import os
import shutil

import pytest


@pytest.fixture
def browser_page():
    """A page in headless Chromium."""
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield browser.new_page()
        browser.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every external program, so a skipped test there means that the installation is incomplete."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[-1]}"
    return report
