"""Update rules. The common ones are TensorFlow's fused kernels, as in RETURNN; all others come from Keras."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from rnnframe.engine.config.settings import OPTIMIZER_FLAGS, Settings
from rnnframe.engine.training.moving_average import EmaOptions
from rnnframe.errors import ConfigError, blame, unknown, warn_of_no_effect
from rnnframe.lazy import Tensor, tf
from rnnframe.options import Configurable, option

Variables = Mapping[str, Any]
EPSILON = 1e-16
KERAS_SPELLINGS = {"beta1": "beta_1", "beta2": "beta_2", "decay": "rho", "use_nesterov": "nesterov"}


class Rule(Protocol):
    @property
    def is_lazy(self) -> bool:
        """Whether it leaves those rows of an embedding alone that a step has not looked up."""

    def slot_names(self) -> tuple[str, ...]:
        """The arrays that it is known to keep for each variable."""

    def build(self, variables: Variables) -> dict[str, Any]:
        """Create the state for updating `variables`, and return it by a name that is the same in every run."""

    def apply(self, grads: Mapping[str, Tensor], rate: Tensor, lookup_counts: Mapping[str, Tensor]) -> None:
        """`lookup_counts` says, for each parameter with a sparse gradient, how often each row was looked up."""


def zeros_like(variable: Any) -> Any:
    return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)


@contextlib.contextmanager
def _unread_rows_kept(lookup_counts: Mapping[str, Tensor], tables: Callable[[str], Sequence[Any]]) -> Iterator[None]:
    """Undo what the block does to the rows that were not looked up, in the variables that `tables` gives by name."""
    saved = [(each, tf.identity(each), counts) for name, counts in lookup_counts.items() for each in tables(name)]
    yield
    for variable, before, counts in saved:
        is_read = tf.reshape(counts > 0, [-1, *[1] * (len(variable.shape) - 1)])
        variable.assign(tf.where(is_read, variable, before))


class _Fused(Configurable):
    weight_decay: float = option(0.0, "Shrink the weights by this times the rate; 0.004 for `adamw`.", minimum=0)

    ignored_options: ClassVar[Mapping[str, str]] = {"use_locking": "Updates never overlap."}

    def build(self, variables: Variables) -> dict[str, Any]:
        self.variables = variables
        self.slots = {slot: {name: zeros_like(each) for name, each in variables.items()} for slot in self.slot_names()}
        return {f"{slot}/{name}": each for slot, by_name in self.slots.items() for name, each in by_name.items()}

    def slot_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def decay(self, rate: Tensor) -> None:
        for variable in self.variables.values() if self.weight_decay else ():
            variable.assign(variable * (1 - rate * self.weight_decay), read_value=False)


class SGD(_Fused):
    momentum: float = option(0.0, "The share of the last update that is kept.", minimum=0)
    nesterov: bool = option(False, "Nesterov's form of momentum.", aliases=("use_nesterov",))

    @property
    def is_lazy(self) -> bool:
        return bool(self.momentum)

    def slot_names(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    def apply(self, grads: Mapping[str, Tensor], rate: Tensor, lookup_counts: Mapping[str, Tensor]) -> None:
        self.decay(rate)
        if not self.momentum:
            for name, variable in self.variables.items():
                tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=grads[name])
            return
        sums = self.slots["momentum"]
        with _unread_rows_kept(lookup_counts, lambda name: (self.variables[name], sums[name])):
            for name, variable in self.variables.items():
                tf.raw_ops.ResourceApplyMomentum(
                    var=variable.handle,
                    accum=sums[name].handle,
                    lr=rate,
                    grad=grads[name],
                    momentum=self.momentum,
                    use_nesterov=self.nesterov,
                )


class Adam(_Fused):
    beta1: float = option(0.9, "The decay of the gradient's mean.", aliases=("beta_1",), minimum=0, maximum=1)
    beta2: float = option(0.999, "The decay of its square's mean.", aliases=("beta_2",), minimum=0, maximum=1)
    epsilon: float = option(EPSILON, "Added to the root of the latter.", minimum=0)

    nesterov: ClassVar[bool] = False

    @property
    def is_lazy(self) -> bool:
        return self.nesterov

    def slot_names(self) -> tuple[str, ...]:
        return ("mean", "square")

    def build(self, variables: Variables) -> dict[str, Any]:
        self.count = tf.Variable(0, dtype="int64", trainable=False)
        return super().build(variables) | {"count": self.count}

    def apply(self, grads: Mapping[str, Tensor], rate: Tensor, lookup_counts: Mapping[str, Tensor]) -> None:
        self.decay(rate)
        count = tf.cast(self.count.assign_add(1), "float32")
        shared = {name: tf.constant(getattr(self, name)) for name in ("beta1", "beta2", "epsilon")}
        shared |= {"beta1_power": shared["beta1"] ** count, "beta2_power": shared["beta2"] ** count, "lr": rate}
        with _unread_rows_kept(lookup_counts if self.is_lazy else {}, lambda name: [self.variables[name]]):
            for name, variable in self.variables.items():
                mean, square = self.slots["mean"][name].handle, self.slots["square"][name].handle
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle, m=mean, v=square, grad=grads[name], use_nesterov=self.nesterov, **shared
                )


class AdamW(Adam):
    weight_decay: float = option(0.004, "Shrink the weights by this times the learning rate.", minimum=0)


class Nadam(Adam):
    """Adam with Nesterov's momentum, which leaves the unused rows of an embedding alone. Keras's differs."""

    nesterov = True


FUSED: dict[str, type[SGD | Adam]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW, "nadam": Nadam}
VERSION_ONE = ("rmsprop", "adagrad", "adadelta", "ftrl")
OTHER_NAMES = {"gradientdescent": "sgd", "momentum": "sgd"}


class KerasRule:
    is_lazy = False

    def __init__(self, chosen: Any, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        kind = _keras_class(chosen) if isinstance(chosen, str) else chosen
        accepted = inspect.signature(kind).parameters.keys() - {"kwargs", "learning_rate"}
        given = {key if key in accepted else KERAS_SPELLINGS.get(key, key): value for key, value in options.items()}
        for key in given.keys() - accepted:
            raise ConfigError(unknown("option", key, accepted))
        # Making one starts TensorFlow, which must wait until the devices are set up.
        self.options = {key: defaults[key] for key in defaults.keys() & accepted} | given
        self._make = functools.partial(self._adapted(kind), **self.options)

    def _adapted(self, kind: Any) -> Any:
        return kind

    def slot_names(self) -> tuple[str, ...]:
        return ()  # Keras tells only after it has made them.

    def build(self, variables: Variables) -> dict[str, Any]:
        try:
            self.variables, self.optimizer = variables, self._make()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"setting 'optimizer': {error}") from error
        if not isinstance(self.optimizer, tf.keras.optimizers.Optimizer):
            raise ConfigError(f"setting 'optimizer': expected a Keras optimizer, found {type(self.optimizer).__name__}")
        for name, variable in variables.items():
            variable.path = name  # Keras recognises embeddings and excluded layers by this attribute.
        self.optimizer.build(list(variables.values()))
        return {f"{type(self.optimizer).__name__}/{index}": each for index, each in enumerate(self.optimizer.variables)}

    def apply(self, grads: Mapping[str, Tensor], rate: Tensor, lookup_counts: Mapping[str, Tensor]) -> None:
        self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply([grads[name] for name in self.variables], list(self.variables.values()))


class VersionOneRule(KerasRule):
    """RMSProp, Adagrad, Adadelta and FTRL as in TensorFlow 1, which RETURNN uses.

    Keras has their formulas, but starts RMSProp's mean square at 0 and not at 1, and decays the state of unread rows.
    """

    def __init__(self, chosen: Any, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._slots: dict[str, list[Any]] = collections.defaultdict(list)
        super().__init__(chosen, options, defaults)
        self.is_lazy = chosen != "adagrad" and not any(
            map(self.options.get, ("weight_decay", "gradient_accumulation_steps"))
        )

    def _adapted(self, kind: Any) -> Any:
        def add_slot(optimizer: Any, reference_variable: Any, name: str, initializer: Any = "zeros") -> Any:
            start = "ones" if name == "velocity" else initializer
            slot = kind.add_variable_from_reference(optimizer, reference_variable, name, start)
            self._slots[reference_variable.path].append(slot)
            return slot

        return type(kind.__name__, (kind,), {"add_variable_from_reference": add_slot})

    def apply(self, grads: Mapping[str, Tensor], rate: Tensor, lookup_counts: Mapping[str, Tensor]) -> None:
        counts = lookup_counts if self.is_lazy else {}
        with _unread_rows_kept(counts, lambda name: (self.variables[name], *self._slots[name])):
            super().apply(grads, rate, lookup_counts)


def _keras_class(name: str) -> Any:
    base = tf.keras.optimizers.Optimizer
    members = inspect.getmembers(tf.keras.optimizers, lambda each: inspect.isclass(each) and issubclass(each, base))
    classes = {key.lower(): kind for key, kind in members if not key.endswith("Optimizer")}
    if name not in classes:
        raise ConfigError(unknown("class", name, {*classes, *FUSED, *OTHER_NAMES}))
    return classes[name]


def ema_options(settings: Settings) -> EmaOptions:
    given = settings.optimizer if isinstance(settings.optimizer, Mapping) else {}
    with blame("setting 'optimizer'"):
        ema = EmaOptions({key: given[key] for key in given.keys() & EmaOptions.options().keys()})
    if "use_ema" not in ema.given_options:
        warn_of_no_effect(ema.given_options, "without the optimizer's option 'use_ema'")
    return ema


def update_rule(settings: Settings) -> Rule:
    """The rule that the settings ask for, not yet bound to any variables."""
    given = settings.optimizer or next((flag for flag in OPTIMIZER_FLAGS if getattr(settings, flag)), "sgd")
    options = dict(given) if isinstance(given, Mapping) else {"class": given}
    for key in ema_options(settings).given_options:
        del options[key]
    with blame("setting 'optimizer'"):
        chosen = options.pop("class", None)
        if isinstance(chosen, str):
            name = chosen.lower().removesuffix("optimizer")
            chosen = OTHER_NAMES.get(name, name)
        elif not callable(chosen):
            raise ConfigError('expected a name, or a dict with a "class", such as {"class": "adam"}')
        if "learning_rate" in options:
            raise ConfigError("'learning_rate' is a setting of its own, not an option of the optimizer")
        if options.get("loss_scale_factor") not in (None, 1):  # Keras would divide a gradient that was not scaled.
            raise ConfigError("option 'loss_scale_factor' is not supported: `mixed_precision` scales the loss itself")
        defaults = {"momentum": settings.momentum or None, "epsilon": settings.optimizer_epsilon}
        defaults = {key: value for key, value in defaults.items() if value is not None}
        fused = FUSED.get(chosen)
        if fused and (fused is Nadam or options.keys() <= {*fused.spellings(), *fused.ignored_options}):
            return fused({key: value for key, value in defaults.items() if key in fused.options()} | options)
        if chosen in VERSION_ONE:
            own = {"epsilon": EPSILON} if chosen == "adagrad" else {}  # RETURNN's has none.
            return VersionOneRule(chosen, options, {"epsilon": EPSILON} | defaults | own)
        return KerasRule(chosen, options, ({"epsilon": EPSILON} if fused else {}) | defaults)
