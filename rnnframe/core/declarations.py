"""`Declarations`: how a layer's `plan` fills a draft, and how others read the frozen result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol, TypeVar

from rnnframe.core.common_options import CommonOptions, UpdaterOptions
from rnnframe.core.initializers import initializer
from rnnframe.core.layer_plan import LayerPlan, PlanDraft
from rnnframe.core.params import FeatureAxes, Param
from rnnframe.core.scope import Scope
from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.matching import Pair
from rnnframe.tensor.size import Size


class PairsDims(Protocol):
    """Something that treats dims of different inputs as one axis, such as a `Broadcast`."""

    @property
    def pairs(self) -> Sequence[Pair]: ...


Pairing = TypeVar("Pairing", bound=PairsDims)


class Declarations:
    """The part of `Layer` that holds its `LayerPlan`. The `declare_*` methods work only while `plan` runs."""

    path: str
    param_path: str
    scope: Scope[Any]
    common: CommonOptions
    _layer_plan: LayerPlan | None = None
    _draft: PlanDraft | None = None
    _is_sealed = False

    # Reading the plan

    @property
    def is_planned(self) -> bool:
        return self._layer_plan is not None

    @property
    def layer_plan(self) -> LayerPlan:
        if self._layer_plan is None:
            raise ConfigError(f"the shape of {self.path!r} is not known at this point")
        return self._layer_plan

    @property
    def _declared(self) -> LayerPlan | PlanDraft:
        """What has been declared: so far while `plan` runs, and nothing before it has run."""
        return self._draft or self._layer_plan or PlanDraft()

    @property
    def _open_draft(self) -> PlanDraft:
        if self._draft is None:
            raise ConfigError("parameters, states and sub-outputs can only be declared in plan()")
        return self._draft

    @property
    def output(self) -> Data:
        """The output's template."""
        return self.layer_plan.output

    @property
    def params(self) -> Mapping[str, Param]:
        return self._declared.params

    @property
    def states(self) -> Mapping[str, Data]:
        """The templates of the values that it carries from step to step."""
        return self._declared.states

    @property
    def pairs(self) -> Sequence[Pair]:
        return self._declared.pairs

    @property
    def feeds_back(self) -> bool:
        return self._declared.feeds_back

    # Declaring, in `plan`

    def paired(self, recipe: Pairing) -> Pairing:
        """Note the dims that a `Broadcast` or its like pairs, so that each batch is checked for equal lengths."""
        self.declare_pairs(recipe.pairs)
        return recipe

    def declare_pairs(self, pairs: Iterable[Pair]) -> None:
        self._open_draft.pairs.extend(pairs)

    def out_axis(self, computed: Dim, given: Dim | None) -> Dim:
        """The dim for an axis that the layer produces: the one that an option such as `out_spatial_dim` gives, if any.

        A varying one takes the lengths of `computed`, wherever `Call.result` knows those.
        """
        if given is None or given.original == computed.original:
            return computed
        if computed.is_static and given.is_dynamic:
            return Dim(computed.kind, computed.size, given.name, given.size, named=True)
        if given.dimension != computed.dimension or given.is_batch != computed.is_batch:
            raise ConfigError(f"expected a dim of size {computed.size} for the axis that it produces, found {given!r}")
        if computed.is_batch:
            return computed
        if given.is_dynamic and self._draft:
            self._draft.derived[given] = self._draft.derived.get(computed, (computed, lambda length: length))
            self.declare_pairs([(computed, given)])
        return dataclasses.replace(given, computed=computed.size) if isinstance(computed.size, Size) else given

    def out_axes(self, computed: Mapping[Dim, Dim], given: Dim | Sequence[Dim | None] | None) -> dict[Dim, Dim]:
        """`out_axis` for each value of `computed`, in order."""
        names = [None] * len(computed) if given is None else [given] if isinstance(given, Dim) else given
        if len(names) != len(computed):
            raise ConfigError(f"expected a dim for each of the {len(computed)} axes that it produces, found {given}")
        return {old: self.out_axis(new, name) for (old, new), name in zip(computed.items(), names, strict=True)}

    def declare_param(
        self,
        name: str,
        shape: Iterable[int],
        init: Any = "glorot_uniform",
        trainable: bool = True,
        dtype: str = "float32",
        parts: tuple[tuple[int, ...], ...] | None = None,
        device: str | None = None,
        feature_axes: FeatureAxes | None = None,
    ) -> None:
        """A running statistic is declared with `trainable=False`."""
        l2 = self.scope.l2 + (self.common.L2 or 0) if trainable else 0.0
        is_statistic, updater = not trainable, UpdaterOptions(self.common.updater_opts)
        trainable = trainable and self.common.trainable and self.scope.trainable
        self._open_draft.params[name] = Param(
            self.param_path + name,
            tuple(shape),
            initializer(init),
            dtype,
            trainable,
            l2,
            parts,
            device=device,
            feature_axes=feature_axes,
            is_statistic=is_statistic,
            updater_opts={name: getattr(updater, name) for name in sorted(updater.given_options)} or None,
        )

    def declare_state(self, name: str, template: Data, grows: bool = False) -> None:
        """A state that `grows` is a cache: a time axis follows its batch, and `template` is that of one entry."""
        if self.scope.loop is None:
            raise ConfigError("this layer keeps state from step to step, so it belongs in the unit of a 'rec' layer")
        template = template if template.batch_dim else template.with_dims((BATCH, *template.dims))
        if grows:
            batch, *others = template.with_first().dims
            template = template.with_dims((batch, self._cache_axis, *others), self._cache_axis)
        self._open_draft.states[name] = template

    @functools.cached_property
    def _cache_axis(self) -> Dim:
        return Dim.dynamic(f"{self.path}:past", "t")

    def declared_state(self, name: str) -> Data:
        if name not in self.states:
            raise ConfigError(f"the state {name!r} must first be declared in plan(), with self.declare_state")
        return self.states[name]

    def declare_sub_output(self, name: str, template: Data) -> None:
        self._open_draft.sub_outputs[name] = template

    # For the planner

    def revise_plan(self, output: Data | None = None, params: Mapping[str, Param] | None = None) -> None:
        """Take what only the whole network tells: a guess in a cycle, the output's beam, or shared parameters."""
        record = self._layer_plan or PlanDraft().frozen(output or self.output)
        shared = record.params if params is None else MappingProxyType(dict(params))
        self._keep(dataclasses.replace(record, output=output or record.output, params=shared))

    def seal(self) -> None:
        """End planning. From now on `layer_plan` is final."""
        self._is_sealed = True

    def _keep(self, record: LayerPlan) -> None:
        if self._is_sealed:
            raise RuntimeError(f"the plan of {self} is final")
        self._layer_plan = record
