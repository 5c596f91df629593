"""Networks that name their axes by `Dim` objects. The layer under test is "output"."""

from rnnframe.tensor import BATCH, Dim
from tests.support.examples.shapes import CLASSES, GRID, LABELS, layer, net

WIDE, PAIR = Dim.feature("wide", 4), Dim.spatial("pair", 2)
POOLED, STEPS = Dim.spatial("pooled"), Dim.spatial("loop steps")
LOGITS = {"logits": layer("linear", n_out=5)}
FILTER = {"filter": {"class": "variable", "shape": [WIDE, 6, PAIR]}}
POOL = {"pool": layer("pool", mode="avg", pool_size=[2], padding="same", out_spatial_dims=[POOLED])}
SUMS = {
    "frame": layer("rec_unstack", "base:data", axis="T", declare_rec_time=True),
    "sum": layer("combine", ["frame", "prev:sum"], kind="+"),
    "output": layer("copy", "sum"),
}


def made(layer_class, given=None, **options):
    return {**(given or {}), "output": {"class": layer_class, **options}}


EXAMPLES = {
    "reshape": [net("reshape", GRID, in_dims=("dim:3", "dim:4"), out_dims=[PAIR * 6])],
    "identity": [net("identity")],
    "conv": [net("conv", given=FILTER, filter="filter", filter_size=[PAIR], padding="same", out_dim=WIDE)],
    "constant": [made("constant", POOL, value=2.0, shape=[POOLED + 1, WIDE], shape_deps=["pool"])],
    "random": [made("random", shape=[WIDE], distribution="normal", static=True)],
    "rand_int": [made("rand_int", shape=[BATCH, PAIR], minval=3, maxval=4)],
    "train_flag": [made("train_flag")],
    "global_train_step": [made("global_train_step")],
    "rec_unstack": [net("rec", unit=SUMS, axis=STEPS)],
    "rec_last_output": [
        made("rec_last_output", {"sums": layer("rec", [], unit=SUMS)}, rec_layer="sums", sub_layer_name="sum")
    ],
    "sparse_softmax_cross_entropy_with_logits": [
        made("sparse_softmax_cross_entropy_with_logits", LOGITS, logits="logits", targets=LABELS)
    ],
    "ctc_loss": [made("ctc_loss", LOGITS, logits="logits", targets=CLASSES, max_approx=True)],
}
