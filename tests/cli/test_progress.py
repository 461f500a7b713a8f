import io
import sys

from workbench.cli import progress


def test_log_has_one_line_per_interval(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", iter([0, 1, 11, 11, 12, 22, 22]).__next__)
    with progress.show_progress() as update:
        update("em", 0.1)
        update("em", 0.2)
        update("study", 0.3, "about 9 s left")
        update("study", 0.4, "about 8 s left")
    assert capsys.readouterr() == ("", "em: 20%\nstudy: 40%, about 8 s left\n")


def test_terminal_shows_a_bar_with_stage_and_detail(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with progress.show_progress() as update:
        update("[red]", 0.5, "about 8 s left")
    assert all(text in terminal.getvalue() for text in ("[red]", "50%", "about 8 s left"))
