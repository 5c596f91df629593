"""The options that every layer takes, and the types that mark an option as a reference to another layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.options import Configurable, option
from rnnframe.tensor.axes import Axes, find_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.marked_dims import MarkedDim


class Ref(str):
    """An option of this type names a layer, which becomes an input."""

    in_words = "a layer's name"


def refs_in(value: Any) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_in(item)


class UpdaterOptions(Configurable):
    """How training updates one layer's parameters. Each key that is given takes the place of that setting."""

    option_noun = "key of 'updater_opts'"

    optimizer: Any = option(None, 'A name or a dict, which may hold a "learning_rate_multiplier".')
    accum_grad_multiple_step: int = option(1, "The number of batches for each update.", minimum=0)
    gradient_noise: float = option(0.0, "The deviation of noise on the gradient.", minimum=0)
    gradient_nan_inf_filter: bool = option(False, "Set entries that are not finite to 0.")
    gradient_clip: float = option(0.0, "The most for each entry.", minimum=0)
    gradient_clip_norm: float = option(0.0, "The most for each parameter's norm.", minimum=0)
    gradient_clip_global_norm: float = option(0.0, "The most for the norm of all parameters.", minimum=0)
    global_norm_tag: str | None = option(
        None, "Take that norm only over the layers with this tag.", aliases=("gradient_clip_global_norm_tag",)
    )
    tags: tuple[str, ...] = option((), "This layer's tags.")


class CommonOptions(Configurable):
    """Options of every layer."""

    ignored_options = {
        "param_device": "TensorFlow places parameters",
        "collocate_with": "where a layer runs never changes its result",
        "extra_deps": "where a layer runs never changes its result",
        "need_last": "the last step of a loop is always available",
        "encapsulate": "a subnetwork's layers always join the network",
        "mask": "`dropout` alone decides what is dropped",
        "control_dependencies_on_output": "an output needs no other layer than those that it reads",
        "debug_print_layer_output": "use `eager=True` and a debugger",
    }
    unrunnable_options = {
        "spatial_smoothing": "compute the penalty in an 'eval' layer with the loss 'as_is'",
        "custom_param_importer": "convert the checkpoint beforehand, or load its parts with 'preload_from_files'",
        "copy_output_loss_from_source_idx": "put the loss on that source",
    }

    sources: Ref | tuple[Ref, ...] | None = option(
        None, 'The inputs. Without `behavior_version` the default is "data".', aliases=("from",)
    )
    n_out: int | None = option(None, "The number of features. Default: the size of `target`.", minimum=0)
    in_dim: Dim | None = option(None, "The input's axis to treat as its features.")
    out_dim: Dim | None = option(None, "The output's feature `Dim`, in place of `n_out`.")
    out_shape: tuple[Dim | MarkedDim, ...] | Mapping[Dim, Any] | None = option(
        None, "The set of the output's dims, which is checked. Each source may then lack some of them."
    )
    out_type: Mapping[str, Any] | Callable | None = option(None, "The output's template, as in `extern_data`.")
    target: str | tuple[str, ...] | None = option(None, 'A data key, or "layer:NAME".')
    size_target: str | None = option(None, "The data key whose lengths a loop runs over.")
    loss: str | None = option(None, "The loss on this layer's output.")
    loss_opts: Mapping[str, Any] | None = option(None, "The options of the loss.")
    loss_scale: float | None = option(None, "The loss's weight in the objective.")
    loss_only_on_non_search: bool = option(False, "Leave the loss out where `extra.search:` builds this layer.")
    dropout: float | None = option(None, "The share of the input that training drops.", minimum=0, maximum=1)
    dropout_noise_shape: Mapping[Any, int | None] | tuple[int | None, ...] | None = option(
        None, 'Axes with a mask of their own, such as `{"*": None}` for all. Default: only the features.'
    )
    dropout_axis: Axes | None = option(None, "The only axes along which the mask varies.")
    dropout_on_forward: bool = option(False, "Drop outside training too.")
    param_variational_noise: float | None = option(
        None, "The deviation of the noise that training adds to each parameter, once for each batch.", minimum=0
    )
    param_dropout: float | None = option(None, "The share of each parameter that training drops.", minimum=0, maximum=1)
    param_dropout_min_ndim: int | None = option(None, "Parameters with fewer axes are not dropped.", minimum=0)
    batch_norm: bool | Mapping[str, Any] = option(False, "Normalise the output; a dict holds `batch_norm`'s options.")
    L2: float | None = option(None, "The weight of the parameters' sum of squares in the objective.")
    trainable: bool = option(True, "Whether training changes the parameters.")
    updater_opts: Mapping[str, Any] | None = option(
        None, f"For its parameters, in place of the settings: {', '.join(UpdaterOptions.options())}."
    )
    name_scope: str | None = option(
        None, 'In place of its name in those of parameters: "a/b", "/a/b" from the top, or "". Equal names are shared.'
    )
    reuse_params: str | Mapping[str, Any] | None = option(
        None,
        'A layer whose parameters to use, or `{"map": {"W": {"reuse_layer": NAME}, "b": {"layer_output": NAME}}}`.',
    )
    initial_output: Any = option(None, 'What `prev:` gives at step 0: a number, a layer, "var" or "apply(0)".')
    state: Ref | Mapping[str, Ref] | None = option(None, "In a loop, a layer in place of the previous step's state.")
    is_output_layer: bool | None = option(None, "Build this layer even if nothing depends on it.")
    only_on_search: bool = option(False, "Build it only for search.")
    only_on_eval: bool = option(False, "Build it only for training and scoring.")
    register_as_extern_data: str | None = option(None, "A data key under which other layers can read this one.")

    @property
    def target_key(self) -> str | None:
        return next(iter(self.target), None) if isinstance(self.target, tuple) else self.target

    @property
    def width(self) -> int | None:
        """The number of features, if an option states it."""
        if self.out_dim is not None and self.out_dim.is_static:
            return self.out_dim.dimension
        stated = self.out_type.get("dim") if isinstance(self.out_type, Mapping) else None
        if stated is None and self.stated_features:
            stated = self.stated_features.dimension
        return stated if self.n_out is None else self.n_out

    @property
    def stated_features(self) -> Dim | None:
        """The feature dim that `out_dim` names, or an `out_type` that lists its dims."""
        if self.out_dim is None and isinstance(self.out_type, Mapping) and {"dims", "dim_tags"} & self.out_type.keys():
            return Data(**self.out_type).feature_dim
        return self.out_dim


def noise_dims(template: Data, common: CommonOptions, in_loop: bool = False) -> set[Dim]:
    """The dims along which a dropout mask varies. Along a loop's own axis, it varies from row to row."""
    noise_shape: Any = common.dropout_noise_shape
    if common.dropout_axis is not None:
        if noise_shape is not None:
            raise ConfigError("'dropout_axis' and 'dropout_noise_shape' exclude each other")
        axes = common.dropout_axis if isinstance(common.dropout_axis, tuple) else (common.dropout_axis,)
        of_loop = [x for x in axes if in_loop and isinstance(x, Dim) and x.is_dynamic and not x.among(template.dims)]
        rows = [dim for dim in template.dims if dim.is_batch and of_loop]
        return {*rows, *find_dims(template, tuple(axis for axis in axes if axis not in of_loop))}
    if noise_shape is None:
        return {template.feature_dim} if template.feature_dim else set(template.dims)
    if isinstance(noise_shape, tuple):
        if 1 not in noise_shape:
            return set(template.dims)
        if len(noise_shape) != len(template.dims):
            raise ConfigError(f"expected a 'dropout_noise_shape' with one entry for each axis of {template}")
        return {dim for dim, size in zip(template.dims, noise_shape, strict=True) if size != 1}
    chosen = dict.fromkeys(template.dims, noise_shape["*"]) if "*" in noise_shape else {template.feature_dim: None}
    chosen.update({dim: size for axis, size in noise_shape.items() if axis != "*" for dim in find_dims(template, axis)})
    return {dim for dim, size in chosen.items() if dim and size != 1}
