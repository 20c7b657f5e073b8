"""From pairs of texts to a recording for each source, which holds all its right targets."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from pipelines.data.encoding.vocabulary import split_text
from pipelines.data.examples import Column
from pipelines.data.labels.translations import packed, split_target
from pipelines.data.options import DataError, DataOptions
from pipelines.data.plumbing import limits
from pipelines.data.recordings import TRAIN, Corpus, File, ReadRequest, Recording
from pipelines.data.sources.pairs.columns import TextPair, read_pairs
from pipelines.data.sources.pairs.dictionary import read_entries

PairReader = Callable[[Path, ReadRequest], Iterator[TextPair]]
PAIR_READERS: dict[str, PairReader] = {"pairs": read_pairs, "dictionary": read_entries}

_FEWEST_WORDS = 1.5  # In a line, on average.
_MOST_NEW_WORDS = (
    0.03  # The share of words that occur once: so many of new lines' would be unknown.
)
_NUMBER = re.compile(r"\d\d")


def read(files: list[File], request: ReadRequest) -> Corpus:
    if request.task and not request.wants(paired=True):
        raise DataError(
            f"{request.options.data} holds sources and their targets, which are for "
            "--task=translate. Use that, or name another --data_format."
        )
    pairs = [(file, pair) for file in files for pair in _whole_pairs(file, request)]
    if not pairs:
        raise DataError(f"{request.options.data} has no line with both a source and a target.")
    options = _with_tokens(request.options, [pair for file, pair in pairs if file.part == TRAIN])
    found: dict[tuple[str, Sequence[str]], tuple[File, int, dict[str, None]]] = {}
    for file, (line, source, target) in pairs:
        tokens, words = (
            split_text(source, options.tokens),
            split_target(target, options.target_tokens),
        )
        limits.PAIR.check(max(len(tokens), len(words)), f"{file.name}, line {line},")
        key = file.part, tokens if isinstance(tokens, str) else tuple(tokens)
        targets = found.setdefault(key, (file, line, {}))[2]
        targets[words if isinstance(words, str) else " ".join(words)] = None
    distinct = [len(targets) for *_, targets in found.values()]
    request.notes["repeated pairs left out"] += len(pairs) - sum(distinct)
    request.notes["sources with several right targets"] += len(distinct) - distinct.count(1)

    ids: dict[str, int] = defaultdict(count().__next__)
    recordings = [
        Recording(
            f"{file.name}:{line}", file, np.array([ids[t] for t in tokens], "i4"), packed(own)
        )
        for (_, tokens), (file, line, own) in found.items()
    ]
    label = (Column("target"),)
    return Corpus(recordings, options, label_columns=label, tokens=tuple(ids), paired=True)


def _whole_pairs(file: File, request: ReadRequest) -> Iterator[TextPair]:
    ignored, notes = re.compile(request.options.target_ignore_pattern), request.notes
    for line, source, target in PAIR_READERS[request.options.data_format](file.path, request):
        target = ignored.sub("", target).strip() if ignored.pattern else target
        if source and target:
            yield TextPair(line, source, unicodedata.normalize("NFC", target))
        elif source or target:
            notes["lines left out for lacking a source or a target"] += 1
        else:
            notes["blank lines skipped"] += 1


def _with_tokens(options: DataOptions, pairs: Sequence[TextPair]) -> DataOptions:
    """A target is written out, so it has whole words where the source has stems."""
    if options.tokens:
        both = "words" if options.tokens == "stems" else options.tokens
        return replace(options, target_tokens=options.target_tokens or both)
    sources = {pair.source for pair in pairs}
    targets = {pair.target for pair in pairs}
    is_dictionary = options.data_format == "dictionary"
    spelt = is_dictionary or not _are_words([split_text(text, "words") for text in sources])
    in_words = is_dictionary or _are_words([text.split() for text in targets])
    return replace(
        options,
        tokens="characters" if spelt else "words",
        target_tokens=options.target_tokens or ("words" if in_words else "characters"),
    )


def _are_words(lines: Sequence[Sequence[str]]) -> bool:
    """Whether lines are of several words that recur. Numbers are spelt: there is no end to them."""
    counts = Counter(word for line in lines for word in line)
    rare = sum(n for word, n in counts.items() if n == 1 or _NUMBER.search(word))
    total = counts.total()
    return total > _FEWEST_WORDS * len(lines) and rare <= _MOST_NEW_WORDS * total
