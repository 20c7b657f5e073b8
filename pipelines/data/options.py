"""What a user can say about their data, and what a task can ask of it. Standard library only."""

import codecs
import enum
import re
from dataclasses import dataclass, field
from typing import Any

from export.plumbing.errors import UserError

FORMATS = ("table", "wav", "ts", "ucr", "npz", "conll", "lines", "text")


class DataError(UserError):
    """The data, or a flag that describes it, cannot be used as it is."""


class Need(enum.StrEnum):
    """What a task wants beside the inputs. Each value is the name of the task that suits it."""

    SEQUENCE_CLASS = "classify"
    SEQUENCE_NUMBER = "regress"
    STEP_CLASS = "tag"
    FUTURE = "forecast"
    ABNORMAL = "anomaly"
    NEXT_TOKEN = "language_model"


def _flag(default: Any, text: str, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices})


@dataclass(frozen=True)
class DataOptions:
    """One field per data flag. Tuples are comma-separated lists; empty means "work it out"."""

    data: str = _flag(
        "",
        "A file, a folder, a UCR/UEA name, tfds:NAME, synthetic:adding or synthetic:copy. "
        "Default: JapaneseVowels.",
    )
    validation_data: str = _flag("", "A file or folder to validate on. Default: part of --data.")
    test_data: str = _flag("", "A file or folder to test on. Default: part of --data.")
    file_pattern: str = _flag("", "In a folder, read only files whose path matches this.")
    data_format: str = _flag("", "How to read the files. Default: by name and content.", FORMATS)
    text_encoding: str = _flag("utf-8", "Encoding of text files, such as cp1252 or utf-16.")

    label_column: str = _flag("", "The column to predict. Forecast and regress take several.")
    sequence_column: tuple[str, ...] = _flag((), "Columns that tell a file's sequences apart.")
    time_column: tuple[str, ...] = _flag((), "The time column, or several: year,month,day,hour.")
    group_column: str = _flag("", "A person or device that must not be in two splits.")
    feature_columns: tuple[str, ...] = _flag((), "The inputs. Default: every measured column.")
    ignore_columns: tuple[str, ...] = _flag((), "Columns to leave out.")
    categorical_columns: tuple[str, ...] = _flag((), "Columns whose numbers are category codes.")
    missing_values: tuple[str, ...] = _flag((), "More values that mean missing, such as -999.")
    decimal: str = _flag("", "The decimal mark, where 1,234 is ambiguous.", ("point", "comma"))
    date_order: str = _flag("", "Field order, where 01/02/03 is ambiguous.", ("dmy", "mdy", "ymd"))
    samples_per_step: int = _flag(1, "Rows that the model takes in one step, for fast signals.")
    window: int = _flag(0, "Cut recordings, once split, into sequences of this many steps.")

    unlabelled: tuple[str, ...] = _flag((), "Label values that mean no label.")
    classes: tuple[str, ...] = _flag((), "The labels to learn. Others count as unlabelled.")
    other_class: str = _flag("", "With --classes: gather all other labels under this name.")
    abnormal_labels: tuple[str, ...] = _flag(
        (), "For anomaly: the labels that are abnormal. Default: all but the commonest."
    )
    label_filter: str = _flag("", "COLUMN=VALUE: only rows that match carry a label.")
    event_column: tuple[str, ...] = _flag(
        (), "In a file of events beside a recording: the column of rows or times, or start,end."
    )

    label_pattern: str = _flag("", "Regular expression whose group takes the label from a path.")
    group_pattern: str = _flag("", "Regular expression whose group takes the person from a path.")
    validation_pattern: str = _flag("", "Files whose path matches this are for validation.")
    test_pattern: str = _flag("", "Files whose path matches this are for testing.")
    validation_from: str = _flag("", "The time at which validation data starts: 2013-01-01.")
    test_from: str = _flag("", "The time at which test data starts.")
    validate_on_ends: bool = _flag(False, "Validate on the end of each training recording.")
    validation_fraction: float = _flag(0.15, "Share held out to validate, if none is named.")
    test_fraction: float = _flag(0.15, "Share held out to test, if none is named.")
    data_seed: int = _flag(0, "Seed of the split and of synthetic data.")

    tokens: str = _flag(
        "", "Default: characters for plain text, else words.", ("words", "stems", "characters")
    )
    vocabulary_size: int = _flag(20_000, "The most words or characters to keep.")
    min_count: int = _flag(2, "Words seen fewer times in training count as unknown.")

    sample_rate: int = _flag(0, "Audio rate in Hz. Default: that of the files, at most 16000.")
    mel_bands: int = _flag(40, "Log-mel bands of the audio front end.")

    synthetic_length: int = _flag(200, "Steps in each synthetic sequence.")
    synthetic_count: int = _flag(10_000, "Number of synthetic sequences.")

    @property
    def declares_groups(self) -> bool:
        return bool(self.group_column or self.group_pattern)

    def __post_init__(self) -> None:
        for name, least in _MINIMUM.items():
            if (value := getattr(self, name)) < least:
                raise DataError(f"--{name} must be at least {least}, not {value}.")
        for name, spec in self.__dataclass_fields__.items():
            value, choices = getattr(self, name), spec.metadata["choices"]
            if value and choices and value not in choices:
                raise DataError(f"--{name} must be one of {', '.join(choices)}, not {value!r}.")
            if name.endswith("_pattern"):
                try:
                    re.compile(value)
                except re.error as error:
                    raise DataError(f"--{name} is not a regular expression: {error}.") from None
        held_out = (self.validation_fraction, self.test_fraction)
        if not (min(held_out) > 0 and sum(held_out) < 1):
            raise DataError(
                "--validation_fraction and --test_fraction must be above 0 and sum to less than "
                f"1, not {held_out[0]} and {held_out[1]}."
            )
        if self.other_class and not self.classes:
            raise DataError("--other_class needs --classes, the labels that stay as they are.")
        if self.label_filter and "=" not in self.label_filter:
            raise DataError(f"--label_filter must be COLUMN=VALUE, not {self.label_filter!r}.")
        try:
            codecs.lookup(self.text_encoding)
        except LookupError:
            raise DataError(f"--text_encoding={self.text_encoding} is not an encoding.") from None


_MINIMUM = {
    "samples_per_step": 1,
    "window": 0,
    "data_seed": 0,
    "vocabulary_size": 2,
    "min_count": 1,
    "sample_rate": 0,
    "mel_bands": 1,
    "synthetic_length": 2,
    "synthetic_count": 3,
}

# What may differ between the files a model was trained on and those it is later given.
READING_FLAGS = (
    "data_format",
    "text_encoding",
    "decimal",
    "date_order",
    "missing_values",
    "sequence_column",
    "ignore_columns",
    "label_column",
    "unlabelled",
    "abnormal_labels",
    "label_pattern",
    "file_pattern",
)
