import sys

from workbench.studies.sources import SourceFiles

FILES = {
    "mine.py": "import numpy, other_library\ndef fit(data):\n    from lazy_package.first import value",
    "lazy_package/__init__.py": "",
    "lazy_package/first.py": "from .second import value",
    "lazy_package/second.py": "value = 1",
    "lazy_package/unused.py": "",
    "site-packages/other_library.py": "",
}


def test_checksums_cover_own_modules_whether_or_not_they_are_loaded(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    files = SourceFiles(tmp_path)
    files.locate_file("mine.py")
    checksums = files.compute_checksums()
    assert set(checksums) == {"mine.py", "lazy_package", "lazy_package.first", "lazy_package.second"}
    monkeypatch.syspath_prepend(tmp_path)
    __import__("lazy_package.first")
    assert files.compute_checksums() == checksums
    for name in checksums.keys() - {"mine.py"}:
        del sys.modules[name]
