"""Running StableHLO by its text alone, through the op with which TensorFlow runs JAX's programs."""

import numpy as np
from tensorflow.compiler.tf2xla.python import xla


def compiler_for(description):
    """Stands in for `compile_with_jax`."""
    shapes, dtypes = ([x[key] for x in description["results"]] for key in ("shape", "dtype"))
    options = {"version": 9, "Tout": dtypes, "Sout": shapes, "platforms": ["CPU"]}
    return lambda text, arguments: ("a CPU", lambda: xla.call_module(arguments, module=text, **options))


def run_program(text, description, batch, params):
    given = {"global_step": 0, **params}
    for key, (values, lengths) in batch.items():
        given |= {f"input:{key}": values, f"input:{key}:lengths": lengths}
    arguments = [np.asarray(given[x["name"]], x["dtype"]) for x in description["arguments"]]
    _, run = compiler_for(description)(text, arguments)
    return {x["name"]: value.numpy() for x, value in zip(description["results"], run(), strict=True)}
