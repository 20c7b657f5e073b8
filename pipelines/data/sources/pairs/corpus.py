"""From pairs of texts to a recording for each source, which holds all its right targets."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count
from pathlib import Path

import numpy as np

from pipelines.data.encoding.vocabulary import split_text
from pipelines.data.examples import Column
from pipelines.data.labels.translations import packed, split_target
from pipelines.data.options import DataError, DataOptions
from pipelines.data.plumbing import limits
from pipelines.data.recordings import PARTS, TRAIN, Corpus, File, ReadRequest, Recording
from pipelines.data.sources.pairs.columns import TextPair, read_pairs
from pipelines.data.sources.pairs.dictionary import read_entries
from pipelines.data.sources.paths import part_named

PairReader = Callable[[Path, ReadRequest], Iterator[TextPair]]
PAIR_READERS: dict[str, PairReader] = {"pairs": read_pairs, "dictionary": read_entries}

_FEWEST_WORDS = 1.5  # In a line, on average.
# The share of words that occur once: so many of new lines' would be unknown.
_MOST_NEW_WORDS = 0.03
_NUMBER = re.compile(r"\d\d")


def read(files: list[File], request: ReadRequest) -> Corpus:
    if request.task and not request.wants(paired=True):
        raise DataError(
            f"{request.options.data} holds sources and their targets, which are for "
            "--task=translate. Use that, or name another --data_format."
        )
    pairs = [one for file in files for one in _whole_pairs(file, request)]
    if not pairs:
        raise DataError(f"{request.options.data} has no line with both a source and a target.")
    options = _with_tokens(request.options, [pair for file, pair in pairs if file.part == TRAIN])
    found: dict[tuple[str, Sequence[str]], tuple[File, TextPair, dict[str, None]]] = {}
    for file, pair in pairs:
        tokens = split_text(pair.source, options.tokens)
        words = split_target(pair.target, options.target_tokens)
        limits.PAIR.check(max(len(tokens), len(words)), f"{file.name}, line {pair.line},")
        key = file.part, tokens if isinstance(tokens, str) else tuple(tokens)
        targets = found.setdefault(key, (file, pair, {}))[2]
        targets[words if isinstance(words, str) else " ".join(words)] = None
    distinct = [len(targets) for *_, targets in found.values()]
    request.notes["repeated pairs left out"] += len(pairs) - sum(distinct)
    request.notes["sources with several right targets"] += len(distinct) - distinct.count(1)
    if request.trains and options.leak_checks:
        for early, late in combinations(PARTS, 2):
            shared = [key for key in found if key[0] == early and (late, key[1]) in found]
            request.notes[f"{early} sources left out for being in the {late} part"] += len(shared)
            for source in shared:
                del found[source]

    ids: dict[str, int] = defaultdict(count().__next__)
    recordings = [
        Recording(
            f"{file.name}:{first.line}",
            file,
            np.array([ids[token] for token in tokens], "i4"),
            packed(own),
            group=first.group,
        )
        for (_, tokens), (file, first, own) in found.items()
    ]
    label = (Column("target"),)
    return Corpus(recordings, options, label_columns=label, tokens=tuple(ids), paired=True)


def _whole_pairs(file: File, request: ReadRequest) -> Iterator[tuple[File, TextPair]]:
    """Each with the file in the part that its line names, unless the whole file is held out."""
    may_move = request.trains and file.part == TRAIN
    parts = {part: replace(file, part=part) for part in PARTS if may_move}
    ignored, notes = re.compile(request.options.target_ignore_pattern), request.notes
    for pair in PAIR_READERS[request.options.data_format](file.path, request):
        source, target = pair.source, pair.target
        target = ignored.sub("", target).strip() if ignored.pattern else target
        if source and target:
            placed = parts.get(pair.part and part_named(pair.part), file)
            yield placed, pair._replace(target=unicodedata.normalize("NFC", target))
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
