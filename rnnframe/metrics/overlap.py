"""BLEU and chrF, which measure the overlap of n-grams, as sacreBLEU computes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.metrics.significance import Estimate

OVERLAP_METRICS = ("bleu", "chrf")
TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab", "spm", "flores101", "flores200")


def overlap_score(metric: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """`references` holds one or more texts for each hypothesis."""
    return _scorer(metric, references).corpus_score(hypotheses, None).score


def overlap_estimates(
    metric: str,
    systems: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    resamples: int,
    tokenizer: str | None = None,
    lowercase: bool = False,
) -> tuple[list[Estimate], str]:
    """Each system's score by sacreBLEU's paired bootstrap, and the signature that papers report."""
    from sacrebleu.significance import PairedTest

    scorer = _scorer(metric, references, tokenizer, lowercase)
    if not resamples:
        return [Estimate(scorer.corpus_score(texts, None).score) for texts in systems], str(scorer.get_signature())
    named = [(str(number), texts) for number, texts in enumerate(systems)]
    signatures, results = PairedTest(named, {metric: scorer}, None, "bs", resamples)()
    ((name, signature),) = signatures.items()
    found: Sequence[Any] = results[name]
    first, *others = found
    # sacreBLEU reports its smallest p-value for two equal scores.
    p_values = [None, *(1.0 if each.score == first.score else float(each.p_value) for each in others)]
    estimates = [
        Estimate(each.score, (float(each.mean - each.ci), float(each.mean + each.ci)), p_value)
        for each, p_value in zip(found, p_values, strict=True)
    ]
    return estimates, str(signature)


def _scorer(
    metric: str, references: Sequence[Sequence[str]], tokenizer: str | None = None, lowercase: bool = False
) -> Any:
    from sacrebleu.metrics import BLEU, CHRF  # Only a run that scores should wait for this import.

    # sacreBLEU wants the same number of references for each hypothesis. Repeating one does not change the score.
    most = max(map(len, references))
    streams = [[texts[min(k, len(texts) - 1)] for texts in references] for k in range(most)]
    if metric == "chrf":
        return CHRF(lowercase=lowercase, references=streams)
    try:
        return BLEU(lowercase, force=True, tokenize=tokenizer, references=streams)
    except (ImportError, OSError, RuntimeError, SystemExit) as error:  # Some need a package, or download a model.
        raise ConfigError(
            f"sacreBLEU cannot load the tokenizer {tokenizer!r}: {' '.join(str(error).split())}"
        ) from error
