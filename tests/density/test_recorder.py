"""A tape gives the function's result on other inputs, or recording raises."""

import pytest
import torch

from workbench.density.recorder import UntraceableError, record_tape


def write_in_place(x, y):
    result = x.clone()
    result[1:] += y[:-1]
    return result * result.sum()


def overwrite_constant(x, y):
    scale = torch.ones(6, dtype=torch.float64)
    before = x * scale
    scale[2:].fill_(3)
    return before + y * scale


def write_into_constant(x, y):
    result = torch.zeros(6, dtype=torch.float64)
    result[:3] = x[:3]
    return result * y


def differentiate_cumulative_product(x, y):
    x = x.detach().requires_grad_()
    return torch.autograd.grad((x * (y > 0)).cumprod(0) @ y + x.cumprod(0) @ y, x)[0]


def differentiate_clamp(x, y):
    x = x.detach().requires_grad_()
    return torch.autograd.grad((x.clamp(-0.5, 0.5) * y).exp().sum(), x)[0]


def differentiate_abs_twice(x, y):
    x = x.detach().requires_grad_()
    (gradient,) = torch.autograd.grad((x.abs() * x * y).sum(), x, create_graph=True)
    return torch.autograd.grad(gradient @ y, x)[0]


TRACEABLE_FUNCTIONS = [
    write_in_place,
    overwrite_constant,
    write_into_constant,
    differentiate_clamp,
    differentiate_cumulative_product,
    lambda x, y: (x.expand(4, 6).exp() * y[:4, None].expand(4, 6)).sum(0) + x.expand(2, 6).cos().view(-1)[3:9],
    differentiate_abs_twice,
    lambda x, y: x.abs() ** y[0] + x ** torch.tensor(2.0),
    lambda x, y: x.sort().values * y.max(0).values + x.exp() - x.exp().flip(0),
    lambda x, y: torch.linalg.cholesky(torch.outer(x, x) + y.exp().diag()),
]


@pytest.mark.parametrize("function", TRACEABLE_FUNCTIONS)
@pytest.mark.parametrize("defer_expansion", [False, True])
def test_tape_matches_function_on_other_inputs(function, defer_expansion):
    recorded_inputs, other_inputs = torch.randn(
        2, 2, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    tape = record_tape(lambda *inputs: [function(*inputs)], list(recorded_inputs), defer_expansion)
    prepare, call = tape.split(1)
    torch.testing.assert_close(tape.function(*other_inputs)[0], function(*other_inputs))
    torch.testing.assert_close(
        call.function(other_inputs[0], *prepare.function(other_inputs[1]))[0], function(*other_inputs)
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x * x[0].item(),
        lambda x: x * x.tolist()[0],
        lambda x: x[x > 0],
        lambda x: x + torch.randn(3),
        lambda x: torch.from_numpy(x.numpy() * 2),
    ],
)
def test_value_dependent_function_is_untraceable(function):
    with pytest.raises(UntraceableError):
        record_tape(lambda x: [function(x)], [torch.ones(3)])
