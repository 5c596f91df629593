"""Networks for the layers that select, restore axes, weight, or pass others on. The layer under test is "output"."""

from rnnframe.tensor import Dim
from tests.support.examples.frames import SEARCH
from tests.support.examples.shapes import GRID, LABELS, OTHER, VECTOR, layer, net

LOOP = {"loop": layer("rec", unit={"a": layer("linear", "data:source", n_out=2), "output": layer("copy", "a")})}
FLAGS = {"flags": layer("compare", LABELS, kind="greater", value=1)}
STRETCHES = {"stretch": layer("slice_nd", start=LABELS, size=None, min_size=1)}
WINDOWS = {"windows": layer("window", window_size=3, stride=2)}
SIZES = {"sizes": layer("constant", [], value=[1, 2], with_batch_dim=True)}
STORED = {
    "stored": layer("variable", [], shape=[2], trainable=False),
    "two": layer("constant", [], value=2.0),
    "added": layer("variable_assign", [], var="stored", value="two", op="add"),
}
ENERGY = {"hidden": layer("linear", "input", n_out=3, activation="tanh"), "input": layer("copy", VECTOR)}
SOURCE_PLACES = {**SEARCH["search"]["unit"], "places": layer("choice_get_src_beams", "output")}

EXAMPLES = {
    "slice_nd": [net("reduce", "stretch", STRETCHES, mode="mean", axes="stag:sliced-time:stretch")],
    "scaled_grad": [net("scaled_grad", scale=2.0, shift=0.1, scale_shift_by_sum_over_axis="F", clip_max_axis="T")],
    "resize": [net("resize", axis="T", factor=0.7, kind="linear")],
    "remove": [net("remove", LABELS, symbol=2)],
    "boolean_mask": [net("boolean_mask", GRID, FLAGS, mask="flags", dims=["static:0", "T"])],
    "fold": [net("fold", "windows", WINDOWS, mode="mean", in_spatial_dim="T", window_dim="dim:3", stride=2)],
    "unflatten_batch": [net("unflatten_batch", "flat", {"flat": layer("flatten_batch")})],
    "unflatten_nd": [net("unflatten_nd", "data", SIZES, sizes="sizes", num_axes=2)],
    "source": [net("source", OTHER, data_key="other")],
    "get_rec_accumulated": [net("get_rec_accumulated", "loop", LOOP, sub_layer="a")],
    "print": [net("print", VECTOR, summarize=1)],
    "forward": [net("forward", VECTOR, n_out=2)],
    "dct": [net("dct", norm="ortho")],
    "elemwise_prod": [net("elemwise_prod", GRID, axes="static")],
    "weighted_sum": [net("weighted_sum", GRID, axes="static:0"), net("weighted_sum", axes="T", size=[2])],
    "variable_read": [net("variable_read", [], STORED, var="stored")],
    "variable_assign": [net("variable_read", [], STORED, var="stored", control_dependencies=["added"])],
    "gradient": [net("gradient", [], ENERGY, y="hidden", x="input")],
    "split_batch_beam": [net("split_batch_beam", "search", SEARCH, beam_dim=Dim.spatial("beam", 3))],
    "choice_get_src_beams": [net("decide", "loop/places", {"loop": layer("rec", unit=SOURCE_PLACES)})],
}
