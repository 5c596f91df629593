import itertools

import pytest

from rnnframe.errors import ConfigError
from rnnframe.tensor import BATCH, Data, Dim
from rnnframe.tensor.axes import find_dim
from rnnframe.tensor.dim import distinct

FIXED = Dim.feature("a", 12), Dim.feature("b", 3), Dim.spatial("c", 2)
VARYING = Dim.spatial("a"), Dim.spatial("b"), Dim.spatial("c")
EQUAL = [
    "a + 0, a * 1, a // 1, a",
    "a + a, 2 * a",
    "a - 1, a + (-1)",
    "a + 1 + 2, a + 3",
    "(a + b) - b, (b + a).sub_left(b), (a * b) // b, (a * b).ceildiv_right(b), (b * a).div_left(b), a",
    "(a * b) * c, a * (b * c)",
    "a // 2 // 2, a // 4",
    "a.ceildiv_left(2).ceildiv_left(2), a.ceildiv_left(4)",
]


@pytest.mark.parametrize("expressions", EQUAL)
@pytest.mark.parametrize("dims", [FIXED, VARYING], ids=["fixed", "varying"])
def test_the_same_expression_is_one_axis(dims, expressions):
    assert len(set(eval(expressions, dict(zip("abc", dims, strict=True))))) == 1


def test_order_and_identity_matter():
    a, b, _ = FIXED
    assert len({a + b, b + a, 2 * a, a * 2, a, Dim.feature("a", 12), a.copy(same_as_self=False)}) == 7
    assert b * a.div_left(b) == a
    assert ((FIXED[2] * 2).kind, (FIXED[2] * a).kind) == ("spatial", "feature")


def test_a_varying_result_has_the_size_that_integers_give():
    a, b, _ = VARYING
    half = a.ceildiv_right(2)
    dim = 1 + (half - 1 + half) + b * a - 3 * b
    for x, y in itertools.product(range(7), repeat=2):
        assert dim.size.evaluate(lambda symbol, x=x, y=y: x if symbol.name == "a" else y) == x + x % 2 + y * x - 3 * y
    with pytest.raises(ConfigError, match="cannot divide"):
        a // b


def test_a_repeated_dim_is_named_by_its_priority():
    a = FIXED[0]
    for dims in itertools.permutations([a, a.copy(match_priority=1)]):
        square = Data.of(distinct(dims))
        assert square.axis(find_dim(square, a)) == [dim.priority for dim in dims].index(1)
        assert square.without(find_dim(square, a)).dims == (a,)


def test_dims_that_are_declared_the_same_stay_so():
    a, b, c = (Dim.spatial(name) for name in "abc")
    a.declare_same_as(b)
    b.declare_same_as(c)
    BATCH.declare_same_as(other := Dim.spatial("batch"))
    assert a == b == c and other.is_batch
    with pytest.raises(ConfigError, match="differ in size"):
        FIXED[0].declare_same_as(FIXED[1])
