"""The words of the training texts, as the tables that the beam search reads.

A *cost* is minus a log probability, in eighths, so that it fits in a byte.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from export.decisions.rule import NONE

MOST_WORDS = 10_000
PAIRS, PAIRS_PER_WORD = 2_000, 2  # The most that are kept: so many, and so many more for each word.
COST_UNIT = 8
_HIGHEST_COST = 255
_DISCOUNT = 0.75


class WordPairs(NamedTuple):
    """How likely each word is after each *context*: a word, or last of all the start of a text.

    Attributes:
        costs: by word, of that word after any.
        backoffs: by context, what to add to those for a word that was not seen after it.
        pair_starts: by context, where its part of the next two begins; and then their length.
        pair_words, pair_costs: the words that were seen after each context, in rising order.
        usual_cost: the mean over the words of the texts.
    """

    costs: tuple[int, ...]
    backoffs: tuple[int, ...]
    pair_starts: tuple[int, ...]
    pair_words: tuple[int, ...]
    pair_costs: tuple[int, ...]
    usual_cost: int

    @classmethod
    def of(cls, texts: Iterable[Sequence[int]], words: int, relative: bool = False) -> "WordPairs":
        """Interpolated Kneser-Ney, from texts of numbers below `words`.

        Any word may follow the end of a text, since a stream goes on. So the ends add to the
        backoff, as do the pairs that are too rare to be kept.

        `relative` divides by each word's frequency, and multiplies by the rarest's. That is for a
        model with an output for each word, which has learnt the frequencies itself.
        """
        pairs, uses = Counter[tuple[int, int]](), np.zeros(words + 1)
        for text in filter(None, texts):
            pairs.update(pairwise([words, *text]))
            np.add.at(uses, [words, *text], 1)
        alone = np.bincount([word for _, word in pairs], minlength=words) + 0.5
        alone /= alone.sum()
        commonest = pairs.most_common(PAIRS + PAIRS_PER_WORD * words)
        kept = [(*pair, count) for pair, count in sorted(commonest)]
        context, word, count = np.array(kept, int).reshape(-1, 3).T
        own = (count - _DISCOUNT) / uses[context]
        backoffs = 1 - np.bincount(context, own, words + 1)
        starts = context.searchsorted(np.arange(words + 2))
        factors = (uses[:-1].min() + 0.5) / (uses[:-1] + 0.5) if relative else np.ones(words)
        together = _costs((own + backoffs[context] * alone[word]) * factors[word])
        usual = round(np.average(together, weights=count))
        costs = _costs(alone * factors)
        return cls(costs, _costs(backoffs), _ints(starts), _ints(word), together, usual)


class LetterTree(NamedTuple):
    """A node for each beginning of a word. Node 0 is the empty one.

    Attributes:
        letters: the token that leads to each node. Those of one node's children rise.
        children: the first child of each node, and then the number of nodes.
        endings: the word that ends at each node, or NONE.
        cheapest: the least cost of a word that begins so, and 0 for node 0.
    """

    letters: tuple[int, ...]
    children: tuple[int, ...]
    endings: tuple[int, ...]
    cheapest: tuple[int, ...]

    @classmethod
    def of(cls, spellings: Sequence[tuple[int, ...]], costs: Sequence[int]) -> "LetterTree":
        cheapest: dict[tuple[int, ...], int] = {(): 0}
        for cost, spelling in sorted(zip(costs, spellings, strict=True)):
            for length in range(len(spelling)):
                cheapest.setdefault(spelling[: length + 1], cost)
        nodes = sorted(cheapest, key=lambda node: (len(node), node))
        sizes = Counter(node[:-1] for node in nodes[1:])
        words = {spelling: word for word, spelling in enumerate(spellings)}
        return cls(
            (0, *(node[-1] for node in nodes[1:])),
            tuple(accumulate((sizes[node] for node in nodes), initial=1)),
            tuple(words.get(node, NONE) for node in nodes),
            tuple(cheapest[node] for node in nodes),
        )


def _costs(probabilities: np.ndarray) -> tuple[int, ...]:
    return _ints(np.minimum(np.rint(-COST_UNIT * np.log(probabilities)), _HIGHEST_COST))


def _ints(values: np.ndarray) -> tuple[int, ...]:
    return tuple(values.astype(int).tolist())
