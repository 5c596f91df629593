"""Networks that name their axes by `Dim` objects. The layer under test is "output"."""

from rnnframe.tensor import Dim
from tests.support.examples.shapes import net

EXAMPLES = {
    "reshape": [net("reshape", "data:grid", in_dims=("dim:3", "dim:4"), out_dims=[Dim.spatial("a", 2) * 6])],
}
