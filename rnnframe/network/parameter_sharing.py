"""The network's parameters by checkpoint name, after `reuse_params`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor
from rnnframe.network.templates import blame_layer
from rnnframe.options import Configurable, option
from rnnframe.tensor.axes import find_dims
from rnnframe.tensor.dim import Dim

_LINK = "parameter "


class Reuse(Configurable):
    """What `reuse_params` says."""

    option_noun = "key of 'reuse_params'"

    reuse_layer: str | None = option(None, "The layer whose parameters of the same names are used.")
    map: Mapping[str, Any] | None = option(None, "For each parameter such a dict or layer; None keeps its own.")
    custom: Callable | None = option(None, "A function of `reuse_layer` or `getter` that gives the parameter's value.")
    layer_output: str | None = option(None, "The layer whose output is the parameter's value.")
    shape: tuple[Dim, ...] | None = option(None, "The order of that output's dims in the parameter.")
    auto_create_missing: bool = option(False, "Keep a parameter that the other layer lacks.")

    @classmethod
    def of(cls, value: str | Mapping[str, Any]) -> Reuse:
        return cls({"reuse_layer": value} if isinstance(value, str) else value)


def link_lenders(layer: Layer) -> None:
    """Have the layers whose parameters `layer` uses built."""
    if layer.common.reuse_params:
        reuse = Reuse.of(layer.common.reuse_params)
        for rule in (reuse, *(Reuse.of(entry) for entry in (reuse.map or {}).values() if entry)):
            if rule.reuse_layer:
                layer.scope.resolve(rule.reuse_layer)
            if rule.layer_output:
                layer.links[_LINK + rule.layer_output] = layer.scope.resolve(rule.layer_output)


def share_params(layers: Iterable[Layer]) -> dict[str, Param]:
    """Point each layer's `params` at the stored ones, and return those."""
    layers = [layer for layer in layers if layer.params]
    declared: dict[str, tuple[Layer, Param]] = {}
    for layer in layers:
        for param in layer.params.values():
            other, first = declared.setdefault(param.name, (layer, param))
            if first.shape != param.shape:
                raise ConfigError(
                    f"the layers {other.path!r} and {layer.path!r} both own {param.name!r}, "
                    f"with the shapes {first.shape} and {param.shape}"
                )
    final = {name: _followed(name, declared) for name in declared}
    stored = {name: param for name, param in final.items() if param.name == name and param.is_stored}
    stored |= {name: declared[name][1] for name, param in final.items() if name in param.derived_from}
    for name, param in final.items():
        if param.name != name and param.name in stored:
            owned = stored[param.name]
            stored[param.name] = dataclasses.replace(owned, l2=owned.l2 + declared[name][1].l2)
    for layer in layers:
        layer.revise_plan(params={key: _as_used(final[param.name], param) for key, param in layer.params.items()})
    return stored


def _as_used(stored: Param, declared: Param) -> Param:
    is_statistic = stored.is_statistic or declared.is_statistic
    return dataclasses.replace(stored, is_statistic=is_statistic, feature_axes=declared.feature_axes)


def _followed(name: str, declared: Mapping[str, tuple[Layer, Param]]) -> Param:
    """The parameter at the end of a chain of borrowing."""
    seen = []
    while name not in seen:
        seen.append(name)
        layer, param = declared[name]
        with blame_layer(layer):
            lent = _lent(layer, param, declared)
        if lent is None or not lent.is_stored:
            return lent or param
        name = lent.name
    raise ConfigError(f"'reuse_params' leads in a circle: {', '.join(seen)}")


def _lent(layer: Layer, param: Param, declared: Mapping[str, tuple[Layer, Param]]) -> Param | None:
    borrower: Layer | None = layer
    while borrower and not borrower.common.reuse_params:
        borrower = borrower.scope.owner
    if borrower is None or not borrower.common.reuse_params:
        return None
    key = param.name.removeprefix(borrower.param_path)
    rule = Reuse.of(borrower.common.reuse_params)
    if rule.map is not None:
        own = [name.removeprefix(borrower.param_path) for name in declared if name.startswith(borrower.param_path)]
        spellings = {spelling: name for name in own for spelling in (name.removeprefix("rec/"), name)}
        if stray := [name for name in rule.map if name not in spellings]:
            raise ConfigError(unknown("parameter", stray[0], own))
        entries = {spellings[name]: entry for name, entry in rule.map.items()}
        if key in entries or not rule.reuse_layer:
            if not entries.get(key):
                return None
            rule = Reuse.of(entries[key])
    if rule.layer_output:
        if layer is not borrower:
            raise ConfigError("'layer_output' belongs in the 'reuse_params' of the layer that has the parameter")
        return _from_output(layer, param, rule)
    lender = borrower.scope.resolve(rule.reuse_layer) if rule.reuse_layer else None
    if rule.custom:
        return _custom(rule.custom, borrower, lender, key, param)
    if lender is None:
        raise ConfigError("'reuse_params' needs 'reuse_layer', 'map' or 'custom'")
    name = lender.param_path + ((lender.namesake_param() if key == borrower.namesake_param() else None) or key)
    if name not in declared:
        if rule.auto_create_missing:
            return None
        raise ConfigError(f"'reuse_params' names {lender.path!r}, which has no parameter {key!r}")
    lent = declared[name][1]
    if lent.shape != param.shape:
        raise ConfigError(f"expected to reuse a {key!r} of shape {param.shape}, but {name!r} has {lent.shape}")
    return lent


def _from_output(layer: Layer, param: Param, rule: Reuse) -> Param:
    """A `variable` lends its own parameter, so that training can update a running statistic in it."""
    key = f"{_LINK}{rule.layer_output}"
    giver: Layer | None = layer.links[key]
    template = layer.template(key)
    order = template.dims if rule.shape is None else find_dims(template, rule.shape)
    sizes = [[size for size in shape if size != 1] for shape in (param.shape, [dim.dimension for dim in order])]
    if len(order) != len(template.dims) or sizes[0] != sizes[1]:
        raise ConfigError(f"expected a 'layer_output' of shape {param.shape} for {param.name!r}, found {template}")
    while giver and not giver.namesake_param():
        giver = giver.passed_on()
    is_noisy = giver and (giver.common.param_dropout or giver.common.param_variational_noise)
    if giver and order == template.dims and (param.is_statistic or not is_noisy):
        lent = giver.params[str(giver.namesake_param())]
        if lent.shape == param.shape:
            return lent
    return dataclasses.replace(param, given_by=(key, order))


def _custom(function: Callable, borrower: Layer, lender: Layer | None, key: str, param: Param) -> Param:
    """The function cannot run during planning, so its layer keeps the parameter if it has an argument `getter`."""
    arguments = inspect.signature(function).parameters
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    readable = [each.name for each in lender.params.values()] if lender else []
    readable += [param.name] if "getter" in arguments else []

    def derive(values: Mapping[str, Tensor]) -> Any:
        def getter(name: str, shape: Iterable[int] | None = None, **_: Any) -> Tensor:
            if name not in readable or (shape is not None and values[name].shape != shape):
                raise ConfigError(
                    f"in 'reuse_params', 'getter' cannot make the parameter {name!r}. As a named argument it gives "
                    "the one of 'full_name' and 'shape'; make others with 'variable' layers, for 'layer_output'"
                )
            return values[name]

        theirs = {name: values[lent.name] for name, lent in lender.params.items()} if lender else {}
        offered = {
            "reuse_layer": lender and SimpleNamespace(name=lender.name, params=theirs, output=lender.output),
            "base_layer": SimpleNamespace(name=borrower.name, output=borrower.output),
            "getter": getter,
            "name": key,
            "full_name": param.name,
            "shape": param.shape,
            "dtype": param.dtype,
        }
        return function(**{name: value for name, value in offered.items() if takes_any or name in arguments})

    return dataclasses.replace(param, derived=derive, derived_from=tuple(readable))
