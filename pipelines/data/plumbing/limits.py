"""The largest inputs that are read. Each is checked before the memory for it is taken."""

from dataclasses import dataclass

from pipelines.data.options import DataError


@dataclass(frozen=True)
class SizeLimit:
    most: int
    unit: str
    advice: str

    def check(self, amount: float, subject: object) -> None:
        if amount > self.most:
            raise DataError(f"{subject} has more than {self.most:,} {self.unit}. {self.advice}")


ROWS = SizeLimit(200_000_000, "rows or samples", "Cut it into shorter recordings.")
FEATURES = SizeLimit(4_096, "columns", "Time must run down the rows, with a column per channel.")
CATEGORIES = SizeLimit(256, "different values", "Leave it out with --ignore_columns.")
CLASSES = SizeLimit(1_000, "classes", "For numbers, use --task=regress or --task=forecast.")
VOCABULARY = SizeLimit(1_000_000, "tokens", "Choose a smaller one.")
OUTPUT_TOKENS = SizeLimit(8_000, "different tokens", "Use --tokens=characters, or less text.")
# The loss of a transcript takes the product of these two in memory.
TRANSCRIPT = SizeLimit(2_000, "characters", "Cut the recording and its text at pauses.")
TRANSCRIBED = SizeLimit(60_000, "steps", "Cut it and its text at pauses.")
LINE = SizeLimit(16 << 20, "characters in one line", "Is it a text file, with every quote closed?")
PAIR = SizeLimit(1_000, "tokens in a source or a target", "Shorten it, or use --tokens=words.")
BLOCK = SizeLimit(512 << 20, "bytes of text in one block", "Leave it out with --ignore_columns.")
DOCUMENT = SizeLimit(128 << 20, "bytes of JSON or CBOR", "Export it as CSV.")
UNPACKED = SizeLimit(16 << 30, "bytes when unpacked", "Use a part of it.")
# Real recordings pack 3 to 30 times. Without this, reaching UNPACKED would take minutes.
PACKING = SizeLimit(500, "bytes for each byte on disk", "If it is genuine, store it uncompressed.")
_ALWAYS_UNPACKED = 16 << 20


def check_unpacked(unpacked: int, packed: int, subject: object) -> None:
    """Refuses a compressed file that grows out of all proportion."""
    UNPACKED.check(unpacked, subject)
    if unpacked > _ALWAYS_UNPACKED:
        PACKING.check(unpacked / max(packed, 1), subject)
