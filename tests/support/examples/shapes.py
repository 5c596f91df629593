"""Networks for the layers that reshape, select, reduce or make values. The layer under test is "output"."""

from rnnframe.tensor import Dim

GRID, LABELS, OTHER = "data:grid", "data:labels", "data:other"
VECTOR, POSITION, CLASSES = "data:vector", "data:position", "data:classes"


def layer(layer_class, source="data", **options):
    return {"class": layer_class, "from": source, **options}


def net(layer_class, source="data", given=None, **options):
    return {**(given or {}), "output": layer(layer_class, source, **options)}


def in_loop(layer_class, source="data:source", **options):
    """The layer on each frame of "data", where it keeps state from step to step."""
    return net("rec", unit=net(layer_class, source, **options))


FRAMES = {"frames": layer("merge_dims", axes="BT"), "hidden": layer("linear", "frames", n_out=2, activation="tanh")}
CHUNKS = {"chunks": layer("time_chunking", chunk_size=3, chunk_step=2), "summed": layer("cumsum", "chunks")}
BEST = {"best": layer("reduce", GRID, mode="argmax", axes="F")}
COUNTS = {"counts": layer("reinterpret_data", LABELS, set_sparse=False)}
SORTED = {**COUNTS, "sorted": layer("cumsum", "counts")}
HISTORY = {"history": layer("cum_concat", "data:source"), "output": layer("reduce", "history", mode="mean", axes="T")}

EXAMPLES = {
    "merge_dims": [
        net("merge_dims", GRID, axes="static"),
        net("merge_dims", GRID, axes=["T", "static:0"]),
        net("merge_dims", GRID, axes=["static:0", "T"], keep_order=True),
    ],
    "combine_dims": [net("combine_dims", GRID, axes="except_time")],
    "split_dims": [
        net("split_dims", axis="F", dims=(-1, 2)),
        net("split_dims", axis="T", dims=(-1, 3)),
        net("split_dims", axis="T", dims=(2, -1), pad_value=0.5),
    ],
    "split_batch_time": [net("split_batch_time", "hidden", FRAMES, base="data")],
    "flatten_batch": [net("split_batch_time", "flat", {"flat": layer("flatten_batch")}, base="data")],
    "time_chunking": [net("time_unchunking", "chunks", CHUNKS, chunking_layer="chunks")],
    "time_unchunking": [net("time_unchunking", "summed", CHUNKS, chunking_layer="chunks")],
    "reduce": [
        *(net("reduce", mode=mode, axes="T") for mode in ("mean", "min", "logsumexp", "argmax")),
        net("reduce", GRID, mode="sum", axes=["T", "F"], keep_dims=True),
    ],
    "reduce_out": [net("reduce_out", mode="max", num_pieces=2)],
    "math_norm": [net("math_norm", p=2, axes="T")],
    "cast": [net("cast", LABELS, dtype="float32")],
    "reinterpret_data": [
        net("reinterpret_data", size_base=OTHER),
        net("reinterpret_data", GRID, set_axes={"F": "static:0"}, enforce_time_major=True),
        net("reinterpret_data", LABELS, increase_sparse_dim=1),
    ],
    "constant": [net("constant", [], value=[1.0, 2.0], with_batch_dim=True)],
    "variable": [net("variable", [], shape=(2, 3), init="glorot_uniform", add_batch_axis=True)],
    "range": [net("range", [], start=-1, limit=4, delta=2)],
    "length": [net("length", dtype="float32")],
    "range_in_axis": [net("range_in_axis", axis="T"), in_loop("range_in_axis", axis="T")],
    "range_from_length": [net("range_from_length", POSITION)],
    "expand_dims": [net("expand_dims", axis="spatial", dim=2), net("expand_dims", VECTOR, axis="F")],
    "squeeze": [net("squeeze", "wide", {"wide": layer("expand_dims", axis="F")}, axis="F")],
    "swap_axes": [net("swap_axes", GRID, axis1="T", axis2="F")],
    "transpose": [net("transpose", GRID, perm=["F", "T", "B", "static:0"])],
    "stack": [net("stack", ["data", VECTOR])],
    "concat": [
        net("concat", [("data", "F"), (VECTOR, "F")]),
        net("concat", [("data", "T"), (OTHER, "T"), ("data", "T")]),
    ],
    "split": [net("copy", ["parts/1", "parts/0"], {"parts": layer("split", size_splits=(2, -1))})],
    "gating": [net("gating", activation="tanh")],
    "hidden": [net("hidden", n_out=3, activation="relu")],
    "tile": [net("tile", multiples={"T": 2, "F": 3})],
    "repeat": [net("repeat", repetitions=2), net("repeat", "data", COUNTS, repetitions="counts")],
    "slice": [
        net("slice", axis="T", slice_start=1, slice_end=-1, slice_step=2),
        net("slice", axis="T", slice_start=-2),
        net("slice", axis="T", slice_step=-1),
        net("slice", axis="F", slice_start=1, slice_end=4),
    ],
    "slice_nd": [
        net("slice_nd", start=POSITION, size=3),
        net("slice_nd", start=POSITION, size=None, min_size=2),
        net("slice_nd", OTHER, start=LABELS, size=2),
        net("slice_nd", start=1, size=POSITION),
    ],
    "seq_len_mask": [net("seq_len_mask", mask_value=-1.0, window_start=POSITION, window_size=2)],
    "gather": [
        net("gather", axis="T", position=-1),
        net("gather", axis="T", position=CLASSES),
        net("gather", axis="F", position=LABELS),
        net("gather", OTHER, BEST, axis="T", position="best", clip_to_valid=True),
    ],
    "gather_nd": [net("gather_nd", position=POSITION), in_loop("gather_nd", "base:data:other", position=":i")],
    "scatter_nd": [
        net("scatter_nd", position=LABELS, position_axis="T", output_dim_via_time_from=OTHER),
        net("scatter_nd", GRID, BEST, position="best", position_axis="static:0", out_spatial_dim=Dim.spatial("at", 3)),
    ],
    "search_sorted": [net("search_sorted", [], SORTED, sorted_sequence="sorted", values=CLASSES, side="right")],
    "top_k": [net("top_k", axis="F", k=2), net("top_k", GRID, axis=["T", "static:0"], k=5)],
    "pad": [
        net("pad", GRID, axes="spatial", padding=[(1, 2), (0, 1)], value=-1.0),
        *(net("pad", axes="T", padding=2, mode=mode) for mode in ("reflect", "symmetric", "replication")),
    ],
    "prefix_in_time": [net("prefix_in_time", prefix=VECTOR, repeat=2), net("prefix_in_time", LABELS, repeat=POSITION)],
    "postfix_in_time": [net("postfix_in_time", postfix=VECTOR, repeat=2), net("postfix_in_time", LABELS, postfix=4)],
    "shift_axis": [
        net("shift_axis", axis="T", amount=2),
        net("shift_axis", axis="T", amount=-1, adjust_size_info=False),
        in_loop("shift_axis", axis="T", amount=2, pad_value=0.5),
    ],
    "cumsum": [net("cumsum"), net("cumsum", reverse=True), in_loop("cumsum")],
    "cum_concat": [net("rec", unit=HISTORY)],
    "accumulate_mean": [net("accumulate_mean", exp_average=0.1, is_prob_distribution=True)],
}
