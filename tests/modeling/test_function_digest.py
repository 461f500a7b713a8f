from workbench.modeling.function_digest import compute_function_digest


def test_function_digest_depends_on_code_and_referenced_values():
    def create_adder(shift):
        return lambda data: data + shift

    def wrap_function(inner):
        return lambda data: inner(data)

    digest, repeated_digest = (compute_function_digest(wrap_function(create_adder(1))) for _ in range(2))
    other_functions = create_adder(2), lambda data: data + 1, lambda data: data + 2
    other_digests = [compute_function_digest(wrap_function(function)) for function in other_functions]
    assert digest == repeated_digest
    assert len({digest, *other_digests}) == 4
