"""The right targets of a source. `y` holds their text, so that no vocabulary limits the truth."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pipelines.data.encoding.vocabulary import UNKNOWN, decode_text
from pipelines.data.examples import Encoding, Example
from pipelines.data.labels.spec import LabelSpec, Names
from pipelines.data.options import DataError
from pipelines.data.recordings import Corpus, ReadRequest, Recording

# One token both starts a target and ends it. No line can hold it.
END_ID, END = 1, "\n"
_IDLE_FLAGS: tuple[str, ...] = ("window", "classes", "unlabelled", "label_pattern", "label_filter")
_IDLE_FLAGS += ("sequence_column", "time_column", "categorical_columns")
_SHOWN_CHARACTERS = 60


def split_target(text: str, tokens: str) -> Sequence[str]:
    """A word is what stands between spaces, so that joining the words gives the text back."""
    return text if tokens == "characters" else text.split()


def gap_of(encoding: Encoding) -> str:
    """What stands between two tokens of a target."""
    return "" if encoding.options.target_tokens == "characters" else " "


def packed(targets: Iterable[str]) -> np.ndarray:
    return np.frombuffer(END.join(targets).encode(), np.uint8)


def unpacked(y: np.ndarray | None, encoding: Encoding) -> list[Sequence[str]]:
    """The tokens of each right target."""
    assert y is not None
    texts = y.tobytes().decode().split(END)
    return [split_target(text, encoding.options.target_tokens) for text in texts]


class Translations(LabelSpec):
    """`Encoding.labels` is the target's vocabulary: UNKNOWN, END, and then the commonest first."""

    kind = "token"
    per_step = False
    paired = True

    def prepare(self, corpus: Corpus, request: ReadRequest) -> tuple[Corpus, Names]:
        if idle := next((flag for flag in _IDLE_FLAGS if getattr(request.options, flag)), None):
            raise DataError(f"--{idle} does not apply to --task={request.task}. Leave it out.")
        if not corpus.paired:
            raise DataError(
                f"--task={request.task} reads text with a source, a tab and a target on each line, "
                f"and {corpus.options.data or 'the default data'} is not that. Save it so, and "
                "name it with --data."
            )
        return corpus, ()

    def fit(
        self, encoding: Encoding, names: Names, train: list[Recording], corpus: Corpus
    ) -> Encoding:
        targets = (target for one in train for target in unpacked(one.labels, encoding))
        counts = Counter(token for target in targets for token in target)
        ranked = sorted(counts.keys() - {UNKNOWN}, key=lambda token: (-counts[token], token))
        return replace(encoding, labels=(UNKNOWN, END, *ranked[: encoding.options.vocabulary_size]))

    def target(self, labels: np.ndarray, steps: int, encoding: Encoding) -> np.ndarray:
        return labels

    def describe(
        self, corpus: Corpus, encoding: Encoding, examples: Sequence[Example]
    ) -> list[tuple[str, str]]:
        example = examples[len(examples) // 2]
        target = gap_of(encoding).join(unpacked(example.y, encoding)[0])
        sides = (text[:_SHOWN_CHARACTERS] for text in (decode_text(example.x, encoding), target))
        size = f"a vocabulary of {len(encoding.labels):,}"
        return [
            ("targets", f"{encoding.options.target_tokens}, {size}"),
            ("example", " -> ".join(map(repr, sides))),
        ]
