"""The earlier steps of a model that has outputs at each step beside outputs for the sequence.

It has one answer, for the sequence so far. Checked only at the end of each sequence, all but the
last of its steps would go unseen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export.plumbing.errors import ExportError
from export.results import Check
from export.runner import Runner
from export.sequences import sample_indices
from export.verification.checks import OutputScales, outputs_of
from export.verification.reference import Reference

_CUTS = 16


@dataclass(frozen=True)
class Prefixes:
    """Beginnings of the sequences to check, the index of the one each is cut from, and Keras's."""

    sequences: Sequence[np.ndarray]
    owners: Sequence[int]
    expected: Sequence[np.ndarray]

    @classmethod
    def of(cls, reference: Reference, whole: Sequence[np.ndarray], steps: int) -> "Prefixes | None":
        """About `steps` steps in all, or those of one sequence. Early steps get more cuts."""
        chosen = sample_indices([len(xs) for xs in whole], 2 * steps // _CUTS)
        longest = max(len(whole[index]) for index in chosen)
        cuts = np.unique(np.ceil(np.linspace(0, 1, _CUTS + 2)[1:-1] ** 2 * longest).astype(int))
        cuts = cuts[cuts < longest]
        while len(cuts) and not _answers(reference, max(whole, key=len)[: cuts[0]]):
            cuts = cuts[1:]  # A convolution needs some steps before it has an output.
        pairs = [(int(i), whole[i][:cut]) for i in chosen for cut in cuts if cut < len(whole[i])]
        if not pairs:
            return None
        owners, sequences = zip(*pairs, strict=True)
        return cls(sequences, owners, [ys.ravel() for ys in reference.answers(sequences)])

    def worse(self, check: Check, runner: Runner, scales: OutputScales, tolerance: float) -> Check:
        """`check`, or the same runtime's on the prefixes if that is nearer to failing."""
        got = outputs_of(runner, self.sequences, last_only=True)
        spread = np.maximum(scales.spread, np.std(self.expected, axis=0))
        lengths = [len(xs) for xs in self.sequences]
        own = replace(scales, spread=spread).check(
            check.runtime, got, self.expected, lengths, tolerance
        )
        own = replace(own, sequence=self.owners[own.sequence])
        largest = max(check.largest_error, own.largest_error)
        return replace(max(check, own, key=lambda one: one.nearness), largest_error=largest)


def _answers(reference: Reference, xs: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(reference.answers([xs])[0]).all())
    except ExportError:
        return False
