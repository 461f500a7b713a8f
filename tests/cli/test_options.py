"""Every option value is either parsed correctly or rejected with an `InputError` that names the option."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.model_cases import ModelCase, parametrize_models

from workbench import InputError
from workbench.catalog.methods import METHODS, parse_method_names
from workbench.cli import build_parser
from workbench.cli.options import collect_keywords, parse_assignments

PARSER = build_parser()
DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=200)
FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
NUMERIC_TOKENS = [*"0123456789,;=./-+e[]() _，\x00", "nan", "inf", "1e999", "means"]
METHOD_SPELLINGS = {name: name for name in METHODS} | {"EM": "em", "em_map": "em-map", " svi ": "svi"}


def parse_compare_option(argument):
    return collect_keywords(PARSER.parse_args(["compare", "heights", "data.csv", argument]))


@DETERMINISTIC
@given(
    st.sampled_from(["init", "fix", "prior"]),
    st.lists(FINITE_FLOATS, min_size=1),
    st.sampled_from([",", ", ", ";", " "]),
    st.sampled_from(["{}", "[{}]", " ({}) "]),
)
def test_numbers_round_trip_exactly(option, values, separator, brackets):
    text = brackets.format(separator.join(map(repr, values)))
    assert parse_compare_option(f"--{option}=means={text}")[option] == {"means": values}


@pytest.mark.parametrize(("text", "expected"), [("2", 2), ("true", True), ("[1, 2.5]", [1, 2.5]), ("tied", "tied")])
def test_set_parses_literals_and_keeps_other_text(text, expected):
    assert parse_compare_option(f"--set=my-setting={text}")["my_setting"] == expected


@DETERMINISTIC
@given(
    st.sampled_from(["init", "fix", "prior", "set"]),
    st.sampled_from(["", "means="]),
    st.text() | st.lists(st.sampled_from(NUMERIC_TOKENS)).map("".join),
)
@example("init", "means=", "1/4, 2")
@example("set", "means=", "")
def test_arbitrary_assignment_is_parsed_or_rejected(option, prefix, text):
    try:
        keywords = parse_compare_option(f"--{option}={prefix}{text}")
    except InputError as error:
        is_valid = prefix and (option == "set" or text == "1/4, 2")
        assert not is_valid
        assert str(error).startswith(f"--{option} ")  # noqa: PT017
    else:
        if option != "set":
            [values] = keywords[option].values()
            assert values
            assert np.isfinite(values).all()


@DETERMINISTIC
@given(st.lists(st.sampled_from([*METHOD_SPELLINGS, " ", "", "x"])))
def test_method_list_is_parsed_unless_empty_or_unknown(tokens):
    expected_names = list(dict.fromkeys(METHOD_SPELLINGS[token] for token in tokens if token in METHOD_SPELLINGS))
    if expected_names and "x" not in tokens:
        assert parse_method_names(",".join(tokens)) == expected_names
    else:
        with pytest.raises(InputError, match="There is no method"):
            parse_method_names(",".join(tokens))


@DETERMINISTIC
@given(st.text())
def test_arbitrary_text_is_rejected_as_a_method_name(text):
    with pytest.raises(InputError, match="There is no method"):
        parse_method_names(f"em,{text}x")


@pytest.mark.parametrize(
    "text", ["means", "=1", "means=", "means=1,,2", "means=nan", "means=1/0", "means=1e999", "means=a"]
)
def test_malformed_assignment_is_rejected(text):
    with pytest.raises(InputError, match="--init"):
        parse_assignments([text], "init")


@parametrize_models
def test_random_values_give_a_valid_problem_or_an_error_that_names_the_option(model_case):
    rng, default_problem = np.random.default_rng(0), model_case.create_problem()
    site_sizes = {name: site.prior_median.size for name, site in default_problem.layout.sites.items()}
    prior_sizes = {name: value.size for name, value in default_problem.prior.items()}
    for option, sizes in [("init", site_sizes), ("fix", site_sizes), ("prior", prior_sizes)] * 20:
        name = rng.choice(list(sizes))
        size = rng.choice([0, 1, 3, sizes[name], sizes[name], 2 * sizes[name]])
        value = rng.choice([-1, 0, 1e-300, 0.5, 0.5, 1, 3, 3, 1e300], size)
        try:
            program = model_case.create_problem(**{option: {name: value}}).program
        except InputError as error:
            assert f"--{option}" in str(error), (name, value)  # noqa: PT017
            assert "\n" not in str(error)  # noqa: PT017
        else:
            assert not np.isnan(program.compute_log_prior(program.prior_medians)), (option, name, value)


@pytest.mark.parametrize("value", [-1, 2.5, "2", True, [2], float("nan"), 10**30])
@pytest.mark.parametrize("option", ["components", "max_iter", "starts", "draws", "chains", "seed", "compile", "init"])
def test_invalid_keyword_value_is_rejected(option, value):
    with pytest.raises(InputError, match=option.replace("_", "-")):
        ModelCase("poisson").create_problem(**{option: value})
