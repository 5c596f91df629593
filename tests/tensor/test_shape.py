import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from rnnframe import ConfigError, Data, Shape
from rnnframe.tensor.size import Size, Symbol


def test_each_string_makes_a_new_unknown():
    shape = Shape(["n", "n"])
    assert shape[0] != shape[1]
    assert shape[0] == shape[0] == shape[:1][0]
    assert shape.subs({shape[0]: 3}).as_list() == [3, None]
    assert shape.subs({"n": 3}) == [3, 3]
    assert shape != Shape(["n", "n"])


@pytest.mark.parametrize("dims", [[None], [-1], [2.5], [True], [""], [[1]], "BT", 3, [sympy.Rational(1, 2)]])
def test_what_is_no_size_is_refused(dims):
    with pytest.raises(ConfigError):
        Shape(dims)


def test_rank_size_and_indexing():
    shape = Shape(["b", np.int64(3), 4])
    assert (shape.rank, len(shape), shape[-1]) == (3, 3, 4)
    assert shape.size == shape.num_elements() == 12 * shape[0]
    assert isinstance(shape[1:], Shape)
    assert type(shape[1:].size) is int
    assert (shape[1:].size, Shape([]).size, Shape([0, "n"]).size) == (12, 1, 0)


def test_adding_joins_shapes_and_lists_on_either_side():
    shape = Shape(["b", 3])
    b = shape[0]
    assert shape + shape == Shape([b, 3, b, 3])
    assert shape + [5] == Shape([b, 3, 5])  # noqa: RUF005
    assert [5] + shape == Shape([5, b, 3])  # noqa: RUF005
    assert isinstance([5] + shape, Shape)  # noqa: RUF005
    assert hash(shape + shape) == hash(Shape([b, 3, b, 3]))
    with pytest.raises(TypeError):
        shape + 1


def test_expressions_are_substituted():
    b, t = Shape(["B", "T"])
    shape = Shape([b, sympy.ceiling(t / 4), 2 * t + 1])
    assert str(shape) == "[B, ceil(T/4), 2*T + 1]"
    assert shape.Subs({t: 10}) == shape.subs({"T": 10}) == [b, 3, 21]
    assert shape.subs({b: t, t: b})[::2] == [t, 2 * b + 1]
    assert shape.subs({t: 4 * b})[1] == b
    with pytest.raises(ConfigError):
        Shape([t / 3]).subs({t: 4})


def test_tensor_shapes_in_both_directions():
    import tensorflow as tf

    shape = Shape.from_tensor_shape(tf.TensorShape([None, None, 5]))
    assert shape[0] != shape[1]
    assert shape.to_tensor_shape().as_list() == [None, None, 5]
    assert shape.subs({shape[1]: 7}).ToTensorShape().as_list() == [None, 7, 5]
    with pytest.raises(ConfigError, match="rank"):
        Shape.from_tensor_shape(tf.TensorShape(None))


def test_data_has_both_a_symbolic_and_a_classic_shape():
    data = Data("data", (None, 40), batch_dim_axis=1)
    assert data.shape == (None, 40)
    assert str(data.symbolic_shape) == "[B, T, 40]"
    assert data.symbolic_shape[1] == data.copy_template().symbolic_shape[1]
    assert data.symbolic_shape[1] != Data("data", (None, 40)).symbolic_shape[1]


@given(
    st.lists(st.tuples(st.sampled_from(["add", "mul", "floordiv"]), st.integers(1, 5)), max_size=5), st.integers(0, 99)
)
def test_a_derived_size_has_its_value_by_name_and_as_an_expression(steps, length):
    unknown = size = Size(Symbol("T"))
    expected = length
    for operation, number in steps:
        size, expected = (getattr(x, f"__{operation}__")(number) for x in (size, expected))
    shape = Shape([unknown, size])
    assert shape.subs({"T": length}) == shape.subs({shape[0]: length}) == [length, expected]
