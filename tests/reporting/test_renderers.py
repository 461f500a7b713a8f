"""Users' text is escaped in every format, and the pages work in a browser and in LaTeX."""

import csv
import io
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import workbench
from workbench.reporting.document import Code, Document, Formula, Interactive, Paragraph, Span, Table
from workbench.reporting.number_format import build_estimate_cell, build_number_cell
from workbench.reporting.renderers import html, latex, markdown, terminal
from workbench.reporting.renderers.csv import render_table

SAVED_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"
COLUMN_NAME = "=身高 <b>$x_1$ 5% a|b & \\end{x} [red]"
SCRIPT_TEXT = "- --- </script><script>alert(1)</script>"
MARKUP_TEXTS = [COLUMN_NAME, "1. `a` *b* ~~c~~ [d](e) &amp; #", SCRIPT_TEXT, "+a\\"]


@pytest.fixture(scope="module")
def run_directories(tmp_path_factory):
    """Saved comparisons, by component count."""
    rng, parent = np.random.default_rng(0), tmp_path_factory.mktemp("pages")
    groups = np.arange(200) % 5
    table = pd.DataFrame({COLUMN_NAME: rng.normal(8 * groups), "label": np.where(groups < 2, "<i>_a", "=b|")})
    options = {"labels": "label", "methods": "em,em-map"}
    return {
        count: workbench.compare("heights", table, components=count, out=parent / str(count), **options).folder
        for count in (1, 2, 5)
    }


@pytest.mark.parametrize("text", MARKUP_TEXTS)
def test_text_round_trips_through_markdown_html_csv_and_terminal(text):
    table = Table("t", "", [text, "n"], [[Span(text, "code"), build_number_cell(-1 / 3)]])
    document = Document("", "", [Paragraph(text), table, Code(text)])
    for markup in (
        MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render_page(document)),
        html.render_fragment(document.blocks),
    ):
        root = ElementTree.fromstring(f"<div>{markup}</div>")
        for tag in ("p", "th", "td", "pre"):
            assert "".join(root.find(f".//{tag}").itertext()).strip() == text
    header, row = csv.reader(io.StringIO(render_table(table).decode("utf-8-sig")))
    assert header[0] == ("'" if text[0] in "=+-" else "") + text
    assert float(row[1]) == -1 / 3
    assert terminal.render_text([Paragraph(text + "\x1b\x07")]) == text


def test_narrow_terminal_truncates_no_number(monkeypatch):
    monkeypatch.setattr(terminal, "NON_TERMINAL_WIDTH", 40)
    cells = [build_estimate_cell(100 + index, 0.012) for index in range(7)]
    output = terminal.render_text([Table("t", "wide", list("abcdefgh"), [["means[0]", *cells]])])
    assert all(cell.text in output for cell in cells)
    assert max(map(len, output.splitlines())) <= 40


def test_rendering_neither_uses_nor_modifies_global_rc_params(run_directories, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        original_params = dict(dict.items(matplotlib.rcParams))
        workbench.report(run_directories[1], "md", out=tmp_path)
        assert dict(dict.items(matplotlib.rcParams)) == original_params
    assert (tmp_path / "figures/mixture.svg").read_bytes() == (run_directories[1] / "figures/mixture.svg").read_bytes()


def test_figure_contains_the_column_name(run_directories):
    root = ElementTree.parse(run_directories[2] / "figures" / "mixture.svg").getroot()
    assert COLUMN_NAME in [element.text for element in root.iterfind(".//{*}text")]


@pytest.mark.parametrize("component_count", [1, 2, 5])
def test_page_works_offline_on_a_phone_and_in_print(run_directories, browser_page, component_count):
    requested_urls, console_messages = [], []
    browser_page.on("request", lambda request: requested_urls.append(request.url))
    browser_page.on("console", lambda message: console_messages.append(message.text))
    browser_page.set_viewport_size({"width": 360, "height": 700})
    browser_page.goto(page_url := (run_directories[component_count] / "report.html").as_uri())
    assert [url for url in requested_urls if not url.startswith("data:")] == [page_url]
    assert console_messages == []
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 360
    assert browser_page.evaluate("document.images.length > 2 && [...document.images].every(i => i.naturalWidth)")
    assert browser_page.locator("h2").all_inner_texts()[:3] == ["Findings", "Tables", "Figures"]
    assert COLUMN_NAME in browser_page.inner_text("main")
    browser_page.set_viewport_size({"width": 670, "height": 700})  # A4 without its margins
    browser_page.emulate_media(media="print")
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 670


def test_interactive_block_escapes_its_data(browser_page):
    block = Interactive("<p></p>", "root.firstChild.textContent = data.text", {"text": SCRIPT_TEXT})
    browser_page.set_content(html.render_page(Document("", "", [block, Formula(r"\sum_k \pi_k")]), {}))
    assert browser_page.inner_text(".interactive") == SCRIPT_TEXT
    assert browser_page.evaluate("document.images[0].naturalWidth") > 10


def test_formula_cannot_inject_tex_commands():
    source = latex.render_page(Document("", "", [Formula(r"\input{notes}"), Formula(r"\frac{a}{b}")]))
    assert r"\input{notes}" not in source
    assert r"\frac{a}{b}" in source


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_latex_compiles_and_preserves_text(run_directories, engine, tmp_path):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"{engine} or pdftotext is not installed")
    for package in ("adjustbox", "booktabs", "lmodern", "fontspec"):
        if subprocess.run(["kpsewhich", f"{package}.sty"], capture_output=True).returncode:
            pytest.skip(f"the TeX package {package} is not installed")
    page = workbench.report(run_directories[2] if engine == "xelatex" else SAVED_RUN, "latex", out=tmp_path)
    rows = [[MARKUP_TEXTS[index % 4], build_number_cell(-index)] for index in range(70)]
    (tmp_path / "tables" / "long.tex").write_text(latex.render_table(Table("long", COLUMN_NAME, ["a", "b"], rows)))
    page.write_text(page.read_text().replace(r"\end{document}", r"\input{tables/long.tex}\end{document}"))
    process = subprocess.run([engine, "-interaction=nonstopmode", page.name], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=tmp_path, text=True)
    assert "Figure 3" in text
    assert "<b>$x_1$ 5% a|b & \\end{x} [red]" in text
