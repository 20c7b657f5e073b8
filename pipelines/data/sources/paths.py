"""Finds the data files under a path, and reads split, label and person from their names."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pipelines.data.options import DataError, DataOptions
from pipelines.data.recordings import TEST, TRAIN, VALIDATION, File
from pipelines.data.sources import SOURCES

_PART_WORDS = {
    TRAIN: "train|training",
    VALIDATION: "validation|valid|val|dev",
    TEST: "test|testing",
}
_NOT_DATA = re.compile(
    r"(^|[^a-z])(readme|licen[cs]e|copying|changelog)([^a-z]|$)|\.labels$", re.IGNORECASE
)
_SIDECAR = re.compile(r"(.+)[-_.](annotations?|labels?|events?)", re.IGNORECASE)
_PERSON = re.compile(
    r"(?<![a-z])((?:user|subject|subj|sub|person|participant|patient|speaker|device)[-_ ]?\d+)"
    r"|([0-9a-f]{8})_nohash_"
    # P07 or S07 as the only folder may be a class, so it counts above another or in a file name.
    r"|(?:^|/)([ps]\d{1,3})/[^/]+/|(?<![a-z\d])(p\d{2,3})(?![a-z\d])[^/]*$",
    re.IGNORECASE,
)


def list_files(root: Path) -> list[File]:
    """The file itself, or all that may be data in a folder, named relative to it."""
    if not root.is_dir():
        return [File(root, root.name)]
    files = []
    for path in sorted(_walk(root, frozenset())):
        if not _NOT_DATA.search(path.name) or path.suffix.lower() in SOURCES["wav"].suffixes:
            name = path.relative_to(root)
            files.append(File(path, name.as_posix(), name.parts[:-1]))
    return files


def _walk(folder: Path, above: frozenset[Path]) -> list[Path]:
    """Follows links, since data sets are often put together from them, but not in circles."""
    if folder.resolve() in above:
        return []
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$"))]
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from None
    inside = above | {folder.resolve()}
    nested = [path for entry in entries if entry.is_dir() for path in _walk(entry, inside)]
    return nested + [entry for entry in entries if entry.is_file() or not entry.exists()]


def with_named_parts(files: list[File]) -> list[File]:
    """Honours `train/` and `test/` folders, or names like `x_train.csv`, and leaves out the rest.

    A lone `train` may be a means of transport and `test_3` an experiment, so it takes both.
    """
    if any(file.part != TRAIN for file in files):
        return files  # A listing has said so.
    for part_of in (_part_of_folder, _part_of_name):
        parts = [part_of(file.name) for file in files]
        named = [in_part(file, part) for file, part in zip(files, parts, strict=True) if part]
        found = set(parts) - {""}
        if TRAIN in found and len(found) > 1:
            # Files beside train/ and test/ describe the data; many beside x_train.csv are data.
            strays = [f for f, part in zip(files, parts, strict=True) if not part]
            if part_of is _part_of_folder:
                strays = [file for file in strays if "/" in file.name]
            if len(strays) < len(named):
                return named
    return files


def in_part(file: File, part: str) -> File:
    """The file in `part`, whose folder is then no candidate for its label."""
    folders = tuple(f for f in file.folders if not re.fullmatch(_PART_WORDS[part], f.lower()))
    return replace(file, part=part, folders=folders)


def part_named(word: str) -> str:
    """The part that a word such as `Testing` stands for, or ""."""
    return next((p for p, words in _PART_WORDS.items() if re.fullmatch(words, word.lower())), "")


def _part_of_folder(name: str) -> str:
    return next(filter(None, map(part_named, PurePosixPath(name).parts[:-1])), "")


def _part_of_name(name: str) -> str:
    base = PurePosixPath(name).name.lower()
    words = re.findall("[a-z]+", base)
    found = [p for p, names in _PART_WORDS.items() if set(words) & set(names.split("|"))]
    return found[0] if len(found) == 1 else ""


def with_pattern_parts(files: list[File], options: DataOptions) -> list[File]:
    """Applies --validation_pattern and --test_pattern."""
    for part, pattern in ((VALIDATION, options.validation_pattern), (TEST, options.test_pattern)):
        if pattern:
            files = [replace(f, part=part) if re.search(pattern, f.name) else f for f in files]
    return files


def with_groups(files: list[File], options: DataOptions) -> list[File]:
    """Takes the person or device from each path. A file that names none is a group of its own."""
    pattern = options.group_pattern or _PERSON
    return [
        replace(file, group=file.group or capture(pattern, file.name).lower()) for file in files
    ]


def with_labels(files: list[File], options: DataOptions) -> list[File]:
    """Takes a label from each path: by --label_pattern, or from the first folder that varies."""
    if options.label_pattern:
        return [replace(f, label=capture(options.label_pattern, f.name)) for f in files]
    if files[0].labelled_by:
        return files
    folders = [[name for name in file.folders if name.lower() != file.group] for file in files]
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    varied = (n for n in range(depth) if len({f[n] for f in folders if len(f) > n}) > 1)
    level = next(varied, max(depth - 1, 0))
    return [
        replace(file, label=names[level]) if len(names) > level else file
        for file, names in zip(files, folders, strict=True)
    ]


def capture(pattern: str | re.Pattern[str], name: str) -> str:
    """The first group that took part in the match, or all of it if the pattern has no groups."""
    match = re.search(pattern, name)
    return next(filter(None, match.groups()), match.group()) if match else ""


def check_patterns(files: list[File], options: DataOptions) -> None:
    """Refuses a pattern that would silently do nothing."""
    for flag in ("group_pattern", "validation_pattern", "test_pattern"):
        pattern = getattr(options, flag)
        if not any(re.search(pattern, file.name) for file in files):
            raise DataError(
                f"--{flag}={pattern} matches no file. It is a regular expression, searched for "
                f"in paths such as {files[0].name}."
            )


def _stem(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def find_sidecars(files: list[File]) -> tuple[list[File], dict[Path, Path]]:
    """The recordings among `files`, and the file of events of each that has one."""
    sidecars = {}
    for folder in {file.path.parent for file in files}:
        for path in sorted(folder.iterdir()):
            if path.is_file() and (match := _SIDECAR.fullmatch(_stem(path))):
                sidecars[folder / match[1]] = path
    found = {f.path: sidecars.get(f.path.parent / _stem(f.path)) for f in files}
    events = {path: sidecar for path, sidecar in found.items() if sidecar}
    taken = set(events.values())
    return [file for file in files if file.path not in taken], events
