"""Valid Unicode is never garbled, the listed legacy encodings are detected, and --encoding states any other."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.column_kinds import HEIGHTS, LATENT_CLASS

from workbench.errors import InputError

ANSWERS = st.text(st.characters(categories=["L", "So", "Sc"], min_codepoint=128), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(ANSWERS, min_size=2, max_size=2, unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["", "# coding: cp1252\n"]),
)
@example(["✓", "✗"], "utf-8", "")
@example(["é", "€"], "utf-8", "# coding: cp1252\n")
def test_valid_unicode_is_never_garbled(read_text, answers, codec, title):
    text = title + "a,b\n" + "{0},{1}\n{1},{1}\n{1},{0}\n".format(*answers) * 10
    assert set(read_text(text, LATENT_CLASS, codec).levels[0]) == set(answers)


@pytest.mark.parametrize(
    ("codec", "name"),
    [("gbk", "身高"), ("shift_jis", "身長"), ("cp1252", "Größe"), ("cp1251", "Рост ученика"), ("utf-16-le", "Größe")],
)
def test_reader_detects_encoding(read_text, codec, name):
    dataset = read_text(f"{name};age\n160;20\n170;30\n", HEIGHTS, codec, column=name)
    assert dataset.columns["x"].tolist() == [160, 170]
    assert any("--encoding" in note for note in dataset.notes) == (not codec.startswith("utf"))


@pytest.mark.parametrize(("codec", "name"), [("cp1250", "Výška_žáků"), ("koi8-r", "Рост"), ("mac-roman", "Größe")])
def test_stated_encoding_settles_garbled_names(read_text, codec, name):
    text = f"{name};age\n160;20\n170;30\n"
    with pytest.raises(InputError, match="give --encoding"):
        read_text(text, HEIGHTS, codec, column=name)
    assert read_text(text, HEIGHTS, codec, column=name, encoding=codec).names["x"] == (name,)


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-codec", "hex"])
def test_stated_encoding_must_decode_the_file(read_text, encoding):
    with pytest.raises(InputError, match=f"--encoding {encoding} does not decode data.csv"):
        read_text("Größe\n160\n", HEIGHTS, "cp1252", encoding=encoding)
