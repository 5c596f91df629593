"""The loop: `RecLayer`, its schedule, and beam search. Importing this package registers their layers."""

from rnnframe.rec import ctc_decode, masked, transducer_decode  # noqa: F401
from rnnframe.rec.layer import RecLayer
from rnnframe.search import beam_layers  # noqa: F401
from rnnframe.search.ngram import layer as _kenlm  # noqa: F401

__all__ = ["RecLayer"]
