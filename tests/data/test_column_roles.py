"""Headers, indexes, identifiers and frequencies are never fitted as observations, in any kind of source."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.column_kinds import COINS, GAUSSIAN, HEIGHTS, LATENT_CLASS, POISSON, REGRESSION

from workbench.data.identifiers import are_ties_expected
from workbench.data.options import DataOptions
from workbench.data.reader import read_dataset
from workbench.errors import InputError

RNG = np.random.default_rng(0)
BODIES = pd.DataFrame({"height": RNG.normal(170, 9, 120).round(1), "weight": RNG.normal(70, 9, 120).round(1)})
VISITS = pd.Series(RNG.poisson(RNG.choice([2, 8], 120)), name="visits")
BITS = pd.DataFrame((RNG.random((400, 4)) < RNG.choice([0.3, 0.7], (400, 1))).astype(int), columns=list("abcd"))
WORDS = BITS.map(["no", "yes"].__getitem__)


def compute_checksum(data, kinds, **options):
    return read_dataset(np.asarray(data), kinds, DataOptions(**options)).checksum


@pytest.mark.parametrize(("frame", "kinds"), [(BODIES, GAUSSIAN), (BITS, LATENT_CLASS), (WORDS, LATENT_CLASS)])
@pytest.mark.parametrize("has_default_names", [False, True])
def test_shuffled_frame_gives_its_rows(read_frame, frame, kinds, has_default_names):
    frame = pd.DataFrame(frame.to_numpy()) if has_default_names else frame
    assert read_frame(frame.sample(frac=1, random_state=0), kinds).checksum == compute_checksum(frame, kinds)


@pytest.mark.parametrize(("frame", "kinds"), [(BODIES[["height"]], HEIGHTS), (BODIES, GAUSSIAN), (WORDS, LATENT_CLASS)])
@pytest.mark.parametrize("names", [[], ["X"], ["X.1", "X"], ["Unnamed: 0"], ["...1"], [""]])
def test_indexes_saved_by_r_or_pandas_are_skipped(read_text, frame, kinds, names):
    indexes = [pd.Series(frame.index + 1, name=name) for name in names]
    text = pd.concat([*indexes, frame], axis=1).rename(lambda row: str(row + 1)).to_csv(quoting=csv.QUOTE_NONNUMERIC)
    assert read_text(text, kinds).checksum == compute_checksum(frame, kinds)


@pytest.mark.parametrize("kinds", [HEIGHTS, GAUSSIAN])
def test_filtered_r_index_is_not_taken_for_x(read_text, kinds):
    with pytest.raises(InputError, match=r"'X' and 'height'.*--column"):
        read_text('"","X","height"\n"1",2,173.8\n"2",5,170.2\n"3",41,184.7\n', kinds)


@pytest.mark.parametrize("name", ["SEQN", "subject", "PatientID"])
def test_named_identifier_is_skipped(read_frame, name):
    frame = BODIES.assign(**{name: 1001 + 7 * (np.arange(120) // 2)})
    assert read_frame(frame, GAUSSIAN).checksum == compute_checksum(BODIES, GAUSSIAN)


@pytest.mark.parametrize("values", [2001 + RNG.permutation(120), np.cumsum(RNG.integers(1, 999, 120))])
def test_possible_identifier_is_rejected_until_columns_are_named(read_frame, values):
    frame = BODIES.assign(kennung=values)
    with pytest.raises(InputError, match=r"'kennung' never repeat.*--column"):
        read_frame(frame, GAUSSIAN)
    assert read_frame(frame, GAUSSIAN, column=["height", "kennung"]).columns["x"][:, 1].tolist() == values.tolist()


def test_leading_integers_of_one_length_may_be_identifiers():
    values = RNG.choice(np.arange(10**5, 10**6), 120, replace=False)
    with pytest.raises(InputError, match="'kennung' never repeat"):
        read_dataset({"kennung": values, **BODIES}, GAUSSIAN)
    assert read_dataset({"income": values - 95_000, **BODIES}, GAUSSIAN).names["x"] == ("income", "height", "weight")


@pytest.mark.parametrize(
    ("text", "kinds", "row_count"),
    [
        ("0,1,2\n" + "0,1,2\n2,0,1\n1,2,0\n" * 9, LATENT_CLASS, 27),
        ("1,2,3,4,5\n" + "1,2,3,4,5\n5,4,3,2,1\n" * 15, LATENT_CLASS, 30),
        ("0,1\n" + "0,1\n1,0\n" * 15, LATENT_CLASS, 30),
        ("0\n" + "".join(f"{value / 7:.2f}\n" for value in range(-15, 15)), HEIGHTS, 30),
        ("0\n50\n52\n48\n", POISSON, 3),
    ],
)
def test_ambiguous_first_row_is_settled_by_header_option(read_text, text, kinds, row_count):
    with pytest.raises(InputError, match=r"line 1: .*--header or --no-header"):
        read_text(text, kinds)
    assert [len(read_text(text, kinds, header=header)) for header in (True, False)] == [row_count, row_count + 1]


def test_numbered_header_is_found_above_answers_and_tosses(read_text):
    rows = BITS.to_csv(index=False, header=False)
    for text in ("1,2,3,4\n" + rows, "1a,1b,2a,2b\n" + rows, "id,1,2,3,4\n" + BITS.to_csv(header=False)):
        assert read_text(text, LATENT_CLASS).checksum == compute_checksum(BITS, LATENT_CLASS)
    assert read_text("0,1,2,3\n" + rows, COINS).columns["heads"].tolist() == BITS.sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("frame", "kinds", "count_name"),
    [
        (VISITS.to_frame(), POISSON, "count"),
        (VISITS.to_frame("x"), POISSON, "f"),
        (VISITS.to_frame("x"), POISSON, "patients"),
        (VISITS.to_frame(), HEIGHTS, "patients"),
        (BODIES[["height"]].round(), HEIGHTS, "Freq"),
        ((BODIES / 5).round(), GAUSSIAN, "n"),
        (BITS, LATENT_CLASS, "count"),
        (WORDS, LATENT_CLASS, "people"),
    ],
)
@pytest.mark.parametrize("is_sorted_by_count", [False, True])
def test_frequency_table_needs_count_option(read_frame, frame, kinds, count_name, is_sorted_by_count):
    counts = frame.value_counts().rename(count_name)
    table = (counts if is_sorted_by_count else counts.sort_index()).reset_index()
    with pytest.raises(InputError, match="--count"):
        read_frame(table, kinds)
    assert read_frame(table, kinds, count=count_name).checksum == compute_checksum(frame, kinds)


@pytest.mark.parametrize("name", ["visits", None])
@pytest.mark.parametrize("method", ["copy", "sort_index", "to_frame", "reset_index"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_value_counts_need_count_option(tmp_path, name, method, is_saved):
    source = getattr(VISITS.rename(name).value_counts(), method)()
    if is_saved:
        source.to_csv(source := tmp_path / "counts.csv")
    with pytest.raises(InputError, match="--count"):
        read_dataset(source, POISSON)
    assert read_dataset(source, POISSON, DataOptions(count="count")).checksum == compute_checksum(VISITS, POISSON)


def test_frequencies_of_patterns_groups_and_intervals_are_rejected(read_text):
    patterns, sizes = WORDS.value_counts(), VISITS.to_frame().groupby("visits").size()
    for source, kinds, count, data in ((patterns, LATENT_CLASS, "count", WORDS), (sizes, POISSON, "1", VISITS)):
        with pytest.raises(InputError, match=f"--count {count};"):
            read_dataset(source, kinds)
        assert read_dataset(source, kinds, DataOptions(count=count)).checksum == compute_checksum(data, kinds)
    with pytest.raises(InputError, match="frequency table of 'class'"):
        read_text("class,students\n150-155,3\n155-160,14\n160-165,9\n", HEIGHTS)


def test_parquet_index_follows_pandas_metadata(tmp_path):
    path = tmp_path / "data.parquet"
    frame = pl.DataFrame({"height": [160.5, 170, 165], "weight": [60, 70, 66], "kennung": [71, 13, 55]})
    frame.write_parquet(path, metadata={"pandas": '{"index_columns": ["kennung"]}'})
    assert read_dataset(path, GAUSSIAN).names["x"] == ("height", "weight")
    level = '{"kind": "range", "name": "visits", "start": 0, "stop": 3, "step": 1}'
    pl.DataFrame({"count": [2, 0, 1]}).write_parquet(path, metadata={"pandas": f'{{"index_columns": [{level}]}}'})
    assert read_dataset(path, POISSON, DataOptions(count="count")).checksum == compute_checksum([0, 0, 2], POISSON)


def test_answer_with_zero_count_adds_no_level(read_frame):
    table = BITS.value_counts().rename("n").reset_index().assign(group="p")
    table.loc[len(table)] = [2, 0, 0, 0, 0, "q"]
    dataset = read_frame(table, LATENT_CLASS, count="n", labels="group")
    assert (dataset.levels, dataset.label_names) == ((("0", "1"),) * 4, ("p",))
    assert dataset.checksum == compute_checksum(BITS, LATENT_CLASS)


@pytest.mark.parametrize("row_count", [40, 150, 2000])
def test_random_samples_are_never_rejected(read_text, row_count):
    """The rules for identifiers, frequencies and codes must leave ordinary samples alone."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        groups = rng.integers(2, size=row_count)
        counts, heights = rng.poisson(2 + 6 * groups), rng.normal(162 + 14 * np.sort(groups), 7).round()
        samples = [
            (POISSON, {"count": counts}),
            (POISSON, {"day": np.arange(1, row_count + 1), "visits": counts} if row_count > 50 else {"x": counts}),
            (HEIGHTS, {"child": np.arange(1, row_count + 1), "height": heights}),
            (GAUSSIAN, {"height": heights, "children": counts, "income": rng.integers(10**4, 10**6, row_count)}),
            (REGRESSION, {"year": 1900 + np.arange(row_count), "y": counts}),
            (LATENT_CLASS, dict(zip("abcdefghijklmn", rng.integers(1, 6, (14, row_count)), strict=True))),
        ]
        for kinds, columns in samples:
            assert len(read_dataset(columns, kinds)) == row_count
            assert seed or len(read_text(pd.DataFrame(columns).to_csv(), kinds)) == row_count


def test_tie_probability_matches_the_birthday_problem():
    # Among 365 days, the probability of no shared birthday is 1.17% for 56 people and 0.99% for 57.
    assert [are_ties_expected(count, [5, 73]) for count in (56, 57)] == [False, True]


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "__index_level_0__"])
def test_index_of_concatenated_frames_is_skipped(read_frame, name):
    frame = pd.concat([BODIES, BODIES]).reset_index(names=name)
    assert read_frame(frame, GAUSSIAN).names["x"] == ("height", "weight")


@pytest.mark.parametrize("name", ["size", "patients", 0])
def test_group_sizes_in_a_frame_need_count_option(name):
    frame = VISITS.to_frame().groupby("visits").size().to_frame(name).assign(pct=0.5)
    with pytest.raises(InputError, match=f"--count {name};"):
        read_dataset(frame, POISSON)
    assert read_dataset(frame, POISSON, DataOptions(count=name)).checksum == compute_checksum(VISITS, POISSON)


@pytest.mark.parametrize(
    ("frame", "kinds"),
    [
        (BODIES[:20].assign(weight=BODIES["weight"].round().astype(int)), GAUSSIAN),
        (BITS.rename(columns={"a": "patient", "b": "id_card"}), LATENT_CLASS),
        (VISITS.sort_values(ignore_index=True).to_frame("count"), POISSON),
        (VISITS[BODIES["height"] > 165].to_frame("count"), POISSON),
    ],
)
def test_sample_that_resembles_frequencies_or_identifiers_is_read(read_frame, frame, kinds):
    assert read_frame(frame, kinds).checksum == compute_checksum(frame, kinds)
