"""`Traits`: what a layer tells the planner, the loop's schedule and the runner about itself."""

from __future__ import annotations

from typing import ClassVar


class Traits:
    """The defaults fit a layer that computes each row from its sources. A class or an instance overrides the others."""

    takes_sources: ClassVar[bool] = True
    """Whether it needs the option `from`."""
    defines_type: ClassVar[bool] = False
    """`plan` itself obeys `n_out` and `out_type`, which otherwise are only checked."""
    drops_input: ClassVar[bool] = True
    """False if `dropout` is applied by a layer that this one holds."""
    broadcasts = False
    """Whether `call` handles `INNER_BATCH`, through `Broadcast` or `Contraction`, which spares tiling an encoder."""
    is_product = False
    """Whether it has two inputs and no parameters, and is linear in each input."""
    compiles = True
    """Whether XLA can compile `call`."""
    reads_across_batch = False
    """Whether a sequence's result depends on the others by design."""
    has_effect = False
    """Whether it must run though nothing reads its output."""
    varies_by_step = False
    """Whether, in a loop, equal inputs may give another output in each step, as a random draw does."""
    needs_whole_sequences = False
    """Whether a loop must give it all steps at once, through `call_sequence`, in the plain loop too. Where the steps
    are not known beforehand, as under search or feedback, the loop calls `call` for each."""
    peeks_at_targets = False
    """Whether it reads a target under search on purpose."""
    selects_rows = False
    """Whether `call` may give other `rows` than it got, as a search does."""
    searches = False
    """Whether it is a loop that runs a beam search, or runs to its `end`."""
    closes_cycle = False
    """Whether it reads its inputs one step late, as `prev:` does."""
    feeds_back = False
    """Whether it depends on its own earlier output, other than through a `choice`. The planner sets this."""

    @property
    def takes_filler(self) -> bool:
        """Whether XLA may add sequences to the batch. A layer that reads across it asks `Environment.is_real`."""
        return not self.reads_across_batch
