"""Verify the examples, links and option lists of README.md and docs/.

A code block with a `title` is written to that file. `python` and `console` blocks are run in order, and the output in
a `console` block must be an excerpt of the actual output. `sh` and untitled `toml` blocks are parsed but not run.
"""

import re
import shlex
import shutil
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

from workbench import Study
from workbench.cli import COMMANDS, build_parser, main
from workbench.cli.options import collect_keywords

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
CONSOLE_COMMAND = re.compile(r"^\$ workbench (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
MINIMAL_STUDY = {"model": "heights", "scenario": [{"rows": 50, "truth": "prior"}]}


class CodeBlock(NamedTuple):
    language: str
    title: str
    text: str


def read_code_blocks(page):
    return list(map(CodeBlock._make, CODE_BLOCK.findall(page.read_text())))


def parametrize_pages(*languages):
    """Parametrize `page` over the pages that have a block in one of `languages`, or over all pages."""
    pages = [page for page in PAGES if not languages or any(b.language in languages for b in read_code_blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def assert_is_excerpt(excerpt, output):
    """Assert that the lines of `excerpt` occur in `output` in order, ignoring whitespace and line wrapping."""
    remaining_output = f" {' '.join(output.split())} "
    for line in filter(None, (" ".join(line.split()) for line in excerpt.splitlines())):
        assert f" {line} " in remaining_output, f"{line!r} is not in the output:\n{output}"
        remaining_output = " " + remaining_output.partition(f" {line} ")[2]


@parametrize_pages("python", "console")
def test_examples_run_and_print_the_documented_output(page, tmp_path, monkeypatch, capsys):
    for directory in (tmp_path, tmp_path / "workbench" / "examples"):
        shutil.copytree(ROOT / "workbench" / "examples", directory, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, title, text in read_code_blocks(page):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "console":
            for command, documented_output in CONSOLE_COMMAND.findall(text.replace("\\\n", " ")):
                capsys.readouterr()
                assert main(shlex.split(command, comments=True)) == command.endswith("# exit 1"), command
                assert_is_excerpt(documented_output, capsys.readouterr().out)


@parametrize_pages("sh", "toml")
def test_shell_commands_and_study_fragments_parse(page):
    for language, title, text in read_code_blocks(page):
        if language == "toml" and not title:
            Study.from_table(MINIMAL_STUDY | tomllib.loads(text))
        elif language == "sh":
            for command in re.findall(r"^workbench (.*)", text.replace("\\\n", " "), re.MULTILINE):
                arguments = shlex.split(command, comments=True)
                collect_keywords(build_parser().parse_args(arguments))
                assert all((ROOT / path).exists() for path in arguments if path.startswith("workbench/")), command


@parametrize_pages()
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", CODE_BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_reference_documents_every_option(command):
    subparsers = next(action for action in build_parser()._actions if action.dest == "command")
    flags = {flag for action in subparsers.choices[command]._actions for flag in action.option_strings}
    assert "--help" in flags
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in (command, *flags - {"-h", "--help"}) if not re.search(rf"`{name}[` ]", reference)] == []
