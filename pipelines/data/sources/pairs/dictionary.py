"""A pronouncing dictionary: a word on each line, and then its sounds, with spaces between."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.data.options import DataError
from pipelines.data.plumbing.textfile import read_lines
from pipelines.data.recordings import ReadRequest
from pipelines.data.sources.pairs.columns import TextPair

if TYPE_CHECKING:
    from pipelines.data.sources.sniff import FileHead

_COMMENT = re.compile(r"^;;;.*|(^|\s)#.*")
# The number of a variant follows the word. Aligners put probabilities before the sounds.
_ENTRY = re.compile(r"(\S+?)(\(\d+\))?(?:\s+\d*\.\d+)*(?:\s+(.*))?")
_LONGEST_SOUND = 6


def read_entries(path: Path, request: ReadRequest) -> Iterator[TextPair]:
    for number, line in read_lines(path, request.options.text_encoding):
        word, _, sounds = _entry(line)
        if line.strip() and not word:
            request.notes["header and comment lines skipped"] += 1
        elif word and not sounds and request.labelled:
            raise DataError(
                f"{path}, line {number}: {word[:40]!r} has no sounds. Mend or remove it."
            )
        else:
            yield TextPair(number, word, sounds)


def _entry(line: str) -> tuple[str, ...]:
    found = _ENTRY.fullmatch(_COMMENT.sub("", line.strip()).strip())
    return found.groups("") if found else ("", "", "")


def is_dictionary(head: "FileHead") -> bool:
    """Words that differ, each with a few short sounds that recur.

    With tabs it must also have variants, or it reads as well as any two columns.
    """
    entries = [entry for entry in map(_entry, head.lines) if entry[0]]
    if not entries or ".csv" in head.path.suffixes:
        return False
    words = {word for word, _, _ in entries if re.search(r"[^\W\d]", word)}
    sounds = [sound for *_, own in entries for sound in own.split()]
    has_variants = any(variant and word in words for word, variant, _ in entries)
    return (
        (has_variants or not head.most(lambda line: "\t" in line, 0.5))
        and 2 * len(words) > len(entries)
        and len(sounds) > max(1.5 * len(entries), 2 * len(set(sounds)))
        and max(map(len, sounds)) <= _LONGEST_SOUND
    )
