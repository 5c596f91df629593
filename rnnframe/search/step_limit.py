"""`max_seq_len`: the most steps that a search takes, for each sequence by its own input."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_SEARCH_STEPS

DEFAULT_LIMIT = 10_000
_FUNCTION = "max_len_from"


class StepLimit:
    """A number, or an expression such as "max_len_from('base:encoder') * 2"."""

    def __init__(self, given: int | str | None) -> None:
        self.expression = str(DEFAULT_LIMIT if given is None else given).strip()
        try:
            nodes = list(ast.walk(ast.parse(self.expression, mode="eval")))
        except SyntaxError as error:
            raise ConfigError(f"cannot read the 'max_seq_len' {given!r}: {error.msg}") from error
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        if stray := names - {_FUNCTION, "tf", "min", "max", "int"}:
            raise ConfigError(f"'max_seq_len' can use {_FUNCTION}, min, max, int and tf, but not {min(stray)!r}")
        calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == _FUNCTION]
        if not all(len(call.args) == 1 and isinstance(call.args[0], ast.Constant) for call in calls):
            raise ConfigError(f"in 'max_seq_len', {_FUNCTION} takes a layer's name in quotes")
        self.references = [str(ast.literal_eval(call.args[0])) for call in calls]
        self.uses_tensorflow = "tf" in names

    def of_one(self, lengths: Mapping[str, Tensor]) -> Tensor:
        """The limit of one sequence, from the lengths of the layers named. Plain arithmetic takes vectors too."""
        dtype = tf.int32 if self.uses_tensorflow else tf.float32
        names = {"tf": tf, "min": tf.minimum, "max": tf.maximum, "int": lambda x: tf.floor(tf.cast(x, tf.float32))}
        names |= {key: lambda a, b, f=names[key]: f(tf.cast(a, dtype), tf.cast(b, dtype)) for key in ("min", "max")}
        limit = eval(self.expression, {**names, _FUNCTION: lambda name: tf.cast(lengths[name], dtype)})
        return tf.clip_by_value(tf.cast(limit, tf.int32), 0, MAX_SEARCH_STEPS)

    def of_each(self, lengths: Mapping[str, Tensor], count: Tensor) -> Tensor:
        if self.uses_tensorflow and lengths:  # Code that uses `tf` here is written for scalars.
            return tf.map_fn(self.of_one, dict(lengths), fn_output_signature=tf.int32)
        return tf.broadcast_to(self.of_one(lengths), [count])
