"""Hand-written EM steps for `coins`, as a user would pass them to `check` and `study`."""


def compute_responsibilities(params, data):
    heads, tails = data["heads"][:, None], (data["trials"] - data["heads"])[:, None]
    joint = params["weights"] * params["probs"] ** heads * (1 - params["probs"]) ** tails
    return joint / joint.sum(1, keepdims=True)


def step_exactly(params, data):
    r = compute_responsibilities(params, data)
    return {"weights": r.mean(0), "probs": data["heads"] @ r / (data["trials"] @ r)}


def step_with_wrong_divisor(params, data):
    r = compute_responsibilities(params, data)
    return {"weights": r.mean(0), "probs": data["heads"] @ r / data["trials"].sum()}
