"""Read a file or standard input. The format is detected from the first bytes, since the suffix may be wrong."""

import io
import json
import math
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.data.sources.delimited import read_text_table
from workbench.data.sources.objects import read_object_table
from workbench.data.sources.workbook import read_workbook_table
from workbench.data.table import ReadHints, Table
from workbench.errors import InputError, OptionError
from workbench.utils.limits import MAX_FILE_BYTES

_UNICODE_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_LEGACY_ENCODINGS = ["cp1252", "cp1251", "gb18030", "cp932"]
_UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file",
    b"\x1f\x8b": "compressed",
    b"%PDF": "a PDF",
}


def read_file_table(path: str, hints: ReadHints) -> Table:
    """Read `path`, which may be "-" for standard input, or book.xlsx#sheet."""
    sheet_name = None
    if ".xlsx#" in path.lower():
        index = path.lower().rindex(".xlsx#") + len(".xlsx")
        path, sheet_name = path[:index], path[index + 1 :]
    source_name = "standard input" if path == "-" else Path(path).name
    content = _read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        return read_workbook_table(source_name, content, sheet_name, hints)
    if content.startswith(b"PAR1\x15"):
        return _read_parquet_table(source_name, content, hints)
    if content.startswith(b"\x93NUMPY"):
        return read_object_table(source_name, _load_npy(source_name, content), hints)
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if content.startswith(signature):
            raise InputError(f"{source_name} is {description}; save the data as CSV or xlsx.")
    text, encoding = _decode_text(source_name, content, hints.encoding)
    del content  # it is as large as the text
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("，", ",").removesuffix("\x1a")
    text = text if text.endswith("\n") else text + "\n"
    table = read_text_table(source_name, text, hints)
    if encoding in _LEGACY_ENCODINGS and not hints.encoding:
        table.notes.append(f"The file is not Unicode, and is read as {encoding}; if text is garbled, give --encoding.")
    return table


def _read_bytes(path: str) -> bytes:
    size_error = InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES / 1024**3:g} GB.")
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            file_path = Path(path).expanduser()
            if (size := file_path.stat().st_size) > MAX_FILE_BYTES:
                raise size_error
            with file_path.open("rb") as stream:
                content = stream.read(size or MAX_FILE_BYTES + 1)  # a pipe has size 0
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise size_error
    return content


def _decode_text(source_name: str, content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text and its encoding. None for `encoding` selects one."""
    if encoding:
        try:
            return content.decode(encoding), encoding
        except (LookupError, ValueError) as error:
            raise OptionError("encoding", f"{encoding} does not decode {source_name}: {error}.") from None
    from charset_normalizer import from_bytes

    # The library ranks by resemblance to prose, which a table of symbols lacks, so valid UTF-8 is ranked first.
    encodings = _UNICODE_ENCODINGS + _LEGACY_ENCODINGS
    matches = from_bytes(content, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    for match in sorted(matches, key=lambda match: "utf_8" not in match.could_be_from_charset):
        if "\0" not in (text := str(match)):
            return text, match.encoding
    raise InputError(f"{source_name} is not xlsx, Parquet, npy or text in a known encoding; give --encoding.")


def _load_npy(source_name: str, content: bytes) -> object:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{source_name} is not an array of plain numbers or text ({error}).") from None


def _read_parquet_table(source_name: str, content: bytes, hints: ReadHints) -> Table:
    """pandas saves its index as columns, or as a range, and lists them in the metadata."""
    import polars as pl

    try:
        frame = pl.read_parquet(content)
        levels = json.loads(pl.read_parquet_metadata(io.BytesIO(content)).get("pandas", "{}")).get("index_columns", [])
        ranges = [level for level in levels if isinstance(level, dict) and level["name"] not in (None, *frame.columns)]
        frame = frame.with_columns(
            pl.int_range(level["start"], level["stop"], level["step"]).alias(str(level["name"])) for level in ranges
        )
    except (pl.exceptions.PolarsError, ValueError, KeyError) as error:
        raise InputError(f"{source_name} is a damaged Parquet file ({str(error).splitlines()[0]}).") from None
    table, index_names = read_object_table(source_name, frame, hints), [*levels, *(level["name"] for level in ranges)]
    return replace(table, columns=[replace(column, is_index=column.name in index_names) for column in table.columns])
