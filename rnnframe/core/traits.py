"""`Traits`: what a layer tells the planner, the loop's schedule and the runner about itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rnnframe.errors import ConfigError


class Traits:
    """The defaults fit a layer that computes each row from its sources.

    A class overrides a trait, or a layer sets its own while it is linked or planned. Nobody else does.
    """

    # These hold for the class, so the builder can ask before it makes a layer.

    takes_sources: ClassVar[bool] = True
    """Whether it needs the option `from`."""
    defines_type: ClassVar[bool] = False
    """Whether `plan` itself obeys `n_out` and `out_type`, which otherwise are only checked."""
    drops_input: ClassVar[bool] = True
    """False if `dropout` is applied by a layer that this one holds."""
    closes_cycle: ClassVar[bool] = False
    """Whether it reads its inputs one step late, as `prev:` does."""
    chooses_labels: ClassVar[bool] = False
    """Whether it picks labels under search, and gives those of its `target` otherwise."""
    differs_under_search: ClassVar[bool] = False
    """Whether it computes something else under search, so that `extra.search:` must build it again."""
    net_option: ClassVar[str | None] = None
    """The option that holds a net dict, whose layers read those beside this one as "base:NAME"."""
    is_recurrent: ClassVar[bool] = False
    """Whether it is a `rec` layer. Checkpoints keep all that such a layer holds in a folder "rec/"."""

    # These may depend on the options and the inputs.

    refusal: ConfigError | None = None
    """Why it cannot run, if it can only be planned."""
    broadcasts = False
    """Whether `call` takes inputs with an `INNER_BATCH` axis, so that an encoder is not copied for each hypothesis."""
    is_product = False
    """Whether it has two inputs and no parameters, and is linear in each input."""
    compiles = True
    """Whether XLA can compile `call`."""
    reads_across_batch = False
    """Whether a sequence's result depends on the others by design."""
    keeps_padding = False
    """Whether it gets its inputs' padding even where that is extreme, to read it or to pass it on. It must then
    multiply the padding with no parameter and no other input."""
    reads_beam = False
    """Whether, under search, it must run on all places of the beam, those of ended hypotheses included."""
    cache_states: tuple[str, ...] = ()
    """Its states [B, heads, past, size] whose earlier entries a search may move to a `Call.shared_cache`."""
    has_effect = False
    """Whether it must run though nothing reads its output."""
    varies_by_step = False
    """Whether, in a loop, equal inputs may give another output in each step, as a random draw does."""
    draws_by_position = False
    """Whether it calls `Call.uniform_by_position`, for which the run must compute a key from each sequence."""
    needs_whole_sequences = False
    """Whether a loop must give it all steps at once, through `call_sequence`, in the plain loop too. Where the steps
    are not known beforehand, as under search or feedback, the loop calls `call` for each."""
    needs_single_steps = False
    """Whether a loop must run it step by step, even where it could run on all steps at once."""
    most_steps: int | None = None
    """The steps that it can take in a loop, if it has a table of positions or the like. A search ends there."""
    peeks_at_targets = False
    """Whether it reads a target under search on purpose."""
    selects_rows = False
    """Whether `call` may give other `rows` than it got, as a search does."""

    @property
    def embeddings(self) -> Mapping[str, str]:
        """The parameters that it uses only to look up rows by label, by their keys in `matrices`.

        Each such matrix must have the parameter's rows, and is only used through `Matrix.apply`.
        """
        return {}

    @property
    def param_lenders(self) -> Sequence[Any]:
        """The other layers whose parameters it reads, whether or not those layers run."""
        return ()

    @property
    def allows_batch_padding(self) -> bool:
        """Whether XLA may add sequences to the batch. A layer that reads across it asks `Environment.is_real`."""
        return not self.reads_across_batch
