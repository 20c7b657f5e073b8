"""What each column of a table is for: as the user says, or else by its name and first rows."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.data.leaks.series import find_series_keys
from pipelines.data.leaks.unlisted import stretch_starts
from pipelines.data.options import DataError, DataOptions
from pipelines.data.plumbing import limits
from pipelines.data.plumbing.names import find_name, listing, name_key, split_names
from pipelines.data.recordings import ReadRequest
from pipelines.data.tables.blocks import Block, is_text
from pipelines.data.tables.cells import NO_NUMBER, present
from pipelines.data.tables.clocks import (
    first_numbers,
    is_date_column,
    is_time_of_day,
    tells_date,
    ticks,
)
from pipelines.data.tables.lookalikes import is_meter, is_meter_beside_timer
from pipelines.data.tables.times import CALENDAR

# These are matched against a name's words in lower case, joined by `_`.
_ID = r"(_?(id|no|nr|num|number|name|idx|index|code))?"
_LABEL = re.compile(r"labels?|class|target|activity|gesture")
_PERSON = re.compile(rf"(user|subject|person|participant|patient|speaker){_ID}")
_GROUP = re.compile(rf"{_PERSON.pattern}|(device|group){_ID}")
_TAKE = re.compile(rf"(sequence|session|trial|recording){_ID}")
_OTHER_ID = re.compile(r"(.*_)?(id|uid|uuid|guid)|id_.*")
_REMARK = re.compile(r"notes|comments?|remarks?")
_COUNTER = re.compile(r"unnamed_0|no|nr|index|idx|index_level_0|row(_.*)?|(sample|frame|seq)" + _ID)
_UNIT = r"(_(s|sec|secs|seconds|ms|millis|us|ns|min|h|utc|local|stamp|unix|epoch|index|step))*"
_TIME = re.compile(
    rf"(time|timestamp|date|datetime|epoch|unix|unixtime|millis|micros|uptime|elapsed|timestep){_UNIT}"
    r"|(.*_)?timestamp(_.*)?|(elapsed|date|unix)_time" + _UNIT
)
_SHORT_TIME = re.compile(f"(t|ts|ms|sec|secs|seconds|step|tick|ticks){_UNIT}")
_COUNTS_STEPS = re.compile("step|tick|epoch|index")
_NUMBER_LIKE = r"^[^\w]{0,2}\d[\d.,' ]*([eE][-+]?\d+)?[^\d]{0,6}$"
_MOST_UNDECLARED_CATEGORIES = 64
_SAMPLED_ROWS = 2_000
_UNLISTED = "not in --feature_columns"


@dataclass
class Roles:
    """Column names by role, as the first file spells them."""

    labels: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    sequence: list[str] = field(default_factory=list)
    group: list[str] = field(default_factory=list)
    filter: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    categorical: set[str] = field(default_factory=set)
    ignored: dict[str, str] = field(default_factory=dict)  # The reason for each.

    @property
    def used(self) -> list[str]:
        parts = (self.labels, self.time, self.sequence, self.group, self.filter, self.features)
        return list(dict.fromkeys([*(name for part in parts for name in part), *self.text]))

    @property
    def unlisted(self) -> list[str]:
        return [name for name, reason in self.ignored.items() if reason == _UNLISTED]


def words_of(name: str) -> str:
    """`userID` and `User ID` as `user_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return "_".join(re.findall(r"[^\W_]+", name_key(spaced)))


def names_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(words_of(name)))


def names_a_group(name: str) -> bool:
    return bool(_GROUP.fullmatch(words_of(name)))


def group_key(roles: Roles, request: ReadRequest) -> int | None:
    """Which of a sequence's keys is its group. One that training found is among a run's keys."""
    if roles.group or not request.encoding or request.options.group_pattern:
        return 0 if roles.group else None
    keys = list(dict.fromkeys(roles.sequence))
    name = find_name(request.encoding.group_column, keys) or next(filter(names_a_group, keys), "")
    return keys.index(name) if name else None


def require(block: Block, name: str, hint: str) -> str:
    """The block's spelling of a column's name."""
    if (found := find_name(name, list(block.columns))) is None:
        raise DataError(
            f"{block.source} has no column {name!r} ({hint}). It has {listing(block.columns)}."
        )
    return found


def is_forecast(request: ReadRequest) -> bool:
    """Whether the label columns are inputs too."""
    return request.wants(kind="number", from_inputs=True)


def assign_roles(block: Block, request: ReadRequest, has_events: bool = False) -> Roles:
    """Decides on the first block of a data set. With `has_events`, labels are in another file."""
    options, names, roles = request.options, list(block.columns), Roles()

    def named(flag: str, *wanted: str) -> list[str]:
        if request.encoding:  # New data may lack what only the split needed.
            found = (find_name(name, names) for name in wanted)
            return [name for name in found if name and name not in roles.ignored]
        return [require(block, name, f"from --{flag}") for name in wanted if name]

    roles.ignored = {find_name(name, names) or name: "as asked" for name in options.ignore_columns}
    roles.time = named("time_column", *options.time_column)
    roles.sequence = named("sequence_column", *options.sequence_column)
    roles.group = named("group_column", options.group_column)
    roles.categorical = set(named("categorical_columns", *options.categorical_columns))
    if request.labelled and not has_events:
        assign_labels(roles, block, request)
    if request.encoding:
        _follow_encoding(roles, block, request)
        if request.encoding.grid and not any(find_name(n, names) for n in options.time_column):
            # Another logger may call its clock otherwise.
            _find_times(roles, block, options, search=True)
            _find_ticking(roles, block)
        if request.fine_tunes:  # The new files may have ids that the old ones lacked.
            _find_ids(roles, block, request)
        return roles
    roles.features = named("feature_columns", *options.feature_columns)
    if not request.task or is_forecast(request):  # What is forecast joins the inputs later.
        roles.features = [name for name in roles.features if name not in roles.labels]
    if leaks := set(roles.features) & set(roles.labels):
        raise DataError(f"{listing(leaks)} is the label, so it cannot be in --feature_columns.")
    _find_times(roles, block, options, search=not roles.time)
    _find_ids(roles, block, request)
    _find_restarts(roles, block)
    _find_ticking(roles, block)
    _find_series(roles, block, request)
    _find_features(roles, block, request)
    return roles


def assign_labels(roles: Roles, block: Block, request: ReadRequest) -> None:
    """Finds the label columns and --label_filter's, in a recording or in its file of events."""
    options, names = request.options, list(block.columns)
    if is_forecast(request) and request.encoding:
        return  # What is forecast is among the inputs.
    wanted = split_names(options.label_column, names)
    if request.wants(optional=True) and wanted and not find_name(wanted[0], names):
        # Files of normal data often have no labels, while the test files do.
        roles.labels = wanted[:1]
        roles.categorical.add(wanted[0])
        return
    roles.labels = [require(block, name, "from --label_column") for name in wanted]
    if not wanted and not options.label_pattern and not request.encoding:
        found = [name for name in _free(roles, block) if _LABEL.fullmatch(words_of(name))]
        found = [name for name in found if not find_name(name, options.feature_columns)]
        if not is_forecast(request):
            roles.labels = found[:1]
    if options.label_filter and roles.labels:
        roles.filter = [require(block, options.label_filter.split("=")[0], "from --label_filter")]
    for name in roles.labels:
        absent = (*options.unlabelled, *options.missing_values)
        share = _share_of_numbers(block.columns[name], absent)
        # Labels such as 1, 2, walk are classes; a few misspelt numbers among many are mistakes.
        words = share is None or share < 0.9
        if request.wants(kind="class") or (words and not request.wants(kind="number")):
            roles.categorical.add(name)


def _follow_encoding(roles: Roles, block: Block, request: ReadRequest) -> None:
    assert request.encoding is not None
    if request.encoding.vocabulary:
        longest = max(block.columns, key=lambda name: block.columns[name].nbytes)
        rest = request.options.feature_columns[:1] or [longest]
        roles.text = [require(block, name, "the model's text") for name in rest]
    elif request.encoding.audio:
        raise DataError(f"{block.source} is a table, but the model takes audio.")
    columns = request.encoding.columns
    headless = [f"column_{n}" for n in range(1, len(columns) + 1)]
    if list(block.columns) == headless and all(c.name.startswith("channel_") for c in columns):
        roles.features = headless  # Arrays have no names to match, so position is all there is.
        return
    for column in columns:
        roles.features.append(require(block, column.name, "an input of the model"))
        if column.categories is not None:
            roles.categorical.add(roles.features[-1])


def _free(roles: Roles, block: Block) -> list[str]:
    taken = {*roles.used, *roles.ignored}
    return [name for name in block.columns if name not in taken]


def _find_times(roles: Roles, block: Block, options: DataOptions, search: bool) -> None:
    """Every column of dates, or named like a time, is kept out of the inputs; one orders rows."""
    free = _free(roles, block)
    dates = [name for name in free if tells_date(block.columns[name])]
    named = [name for name in free if name not in dates and _is_timer(block, name)]
    parts = [name for part in CALENDAR for name in free if name_key(name) == part]
    calendar = parts if len(parts) > 1 and name_key(parts[0]) == "year" else []
    real = [name for name in dates if is_date_column(block.columns[name]) or _is_timer(block, name)]
    real.sort(key=lambda name: -_distinct(block.columns[name]))
    if clock := roles.time or real[:1] or calendar:
        dates = [
            name for name in dates if name in real or not is_meter(block, name, clock, options)
        ]
    elif timers := [name for name in named if not _COUNTS_STEPS.search(words_of(name))]:
        dates = [name for name in dates if not is_meter_beside_timer(block, name, timers[0])]
    # A date of birth or of calibration changes seldom or never.
    dates.sort(key=lambda name: -_distinct(block.columns[name]))
    moving = [name for name in dates + named if _distinct(block.columns[name]) > 1]
    if search:
        clocks = [name for name in dates if is_time_of_day(block.columns[name])]
        days = [name for name in dates if name not in clocks and _is_day(block, name)]
        roles.time = [days[0], clocks[0]] if days and clocks else calendar or moving[:1]
    roles.ignored |= {name: "a time" for name in dates + named + parts if name not in roles.time}


def _is_day(block: Block, name: str) -> bool:
    first = _first(block, name)
    return ":" not in first and (is_date_column(block.columns[name]) or len(first) == 8)


def _find_ticking(roles: Roles, block: Block) -> None:
    """Without a date or a documented name, the time is the first column that ticks steadily."""
    free, restarts = _free(roles, block), bool(roles.sequence or roles.group)
    if not roles.time and len(free) + len(roles.features) > 1:
        numeric = (name for name in free if name not in roles.categorical)
        roles.time = [name for name in numeric if ticks(block.columns[name], restarts)][:1]


def _is_timer(block: Block, name: str) -> bool:
    """`t` may be a temperature, so a short name must also behave like a time."""
    words = words_of(name)
    short = _SHORT_TIME.fullmatch(words) and np.mean(_steps(block.columns[name]) > 0) > 0.85
    return bool(short or _TIME.fullmatch(words))


def _first(block: Block, name: str) -> str:
    return next(filter(None, block.texts(name, count=20)), "")


def _find_ids(roles: Roles, block: Block, request: ReadRequest) -> None:
    """Columns named like ids become the group, tell sequences apart, or are left out."""
    options = request.options
    # A person comes first: one who wore two devices must not be in two parts.
    for name in sorted(_free(roles, block), key=lambda name: not _PERSON.fullmatch(words_of(name))):
        words, cells = words_of(name), block.columns[name]
        if name in roles.categorical:
            continue
        if _LABEL.fullmatch(words):
            elsewhere = options.label_pattern or options.label_column or request.wants(kind="text")
            if roles.labels or elsewhere:
                roles.ignored[name] = "looks like another label"
        elif _OTHER_ID.fullmatch(words) and _codes_label(block, name, roles):
            roles.ignored[name] = "repeats the label"
        elif not (_is_id(words, cells) or _names_stretches(cells)):
            continue
        elif _numbers_rows(block, name, roles):
            roles.ignored[name] = "an id"
        elif _GROUP.fullmatch(words) and not (roles.group or options.group_pattern):
            roles.group = [name]
        elif options.sequence_column and not _spans_sequences(block, name, roles):
            roles.ignored[name] = "an id"
        else:
            roles.sequence.append(name)


def _find_restarts(roles: Roles, block: Block) -> None:
    """A code tells sequences apart if it is new exactly where a clock or a count starts over."""
    free, keys = _free(roles, block), roles.group + roles.sequence
    rows = min(len(block), _SAMPLED_ROWS)
    known = {row for key in keys for row in stretch_starts(block.columns[key][:rows])}
    codes = {}
    for name in (name for name in free if name not in roles.categorical):
        cells = block.columns[name]
        starts = frozenset(stretch_starts(cells[:rows])) | known
        if cells.null_count or starts == known or 4 * len(starts) > rows:
            continue
        unique = _combinations(block, [*keys, name], rows) > len(starts)
        if unique and not ((first_numbers(cells) % 1).any() or _codes_label(block, name, roles)):
            codes[name] = starts
    clocks = [*roles.time[-1:], *free, *roles.features] if codes else []
    restarts = {_restarts(block.columns[clock]) for clock in clocks}
    roles.sequence += [name for name, starts in codes.items() if starts in restarts][:1]


def _restarts(cells: pa.Array) -> frozenset[int]:
    """The rows at which a clock or a count starts over; none if the column is neither."""
    steps = np.diff(first_numbers(cells))
    counts = (steps < 0).any() and (np.mean(steps == 1) > 0.7 or ticks(cells))
    return frozenset((np.flatnonzero(steps < 0) + 1).tolist() if counts else ())


def _is_id(words: str, cells: pa.Array) -> bool:
    if words in ("no", "index", "sample"):  # Or nitric oxide, a price index, a signal.
        steps = _steps(cells)
        return bool(np.mean(steps == 1) > 0.7 or (np.isin(steps, (0, 1)).all() and steps.any()))
    if words == "recording" and _distinct(cells) == 2:  # Or a switch.
        return _changes(cells) == 1
    return any(pattern.fullmatch(words) for pattern in (_GROUP, _TAKE, _OTHER_ID, _COUNTER))


def _numbers_rows(block: Block, name: str, roles: Roles) -> bool:
    """Whether an id belongs to a row, where others belong to a sequence or a person."""
    words, cells = words_of(name), block.columns[name]
    if _distinct(cells) > len(cells) / 2 or cells.null_count > len(cells) / 2:
        return True
    if _COUNTER.fullmatch(words):
        return not words.startswith(("sample", "seq")) or _changes(cells) > len(cells) / 2
    # Counting up and starting over is also what interleaved devices do, but those share times.
    shared = roles.time and _changes(block.columns[roles.time[-1]]) <= len(cells) / 2
    return not (shared or _GROUP.fullmatch(words)) and bool(np.mean(_steps(cells) == 1) > 0.85)


def _steps(cells: pa.Array) -> np.ndarray:
    """How much each of the first numbers exceeds the one before; a lone 0 if there are none."""
    texts = pc.replace_substring(cells[:_SAMPLED_ROWS].cast(pa.string()), ",", ".")
    texts = pc.utf8_trim_whitespace(texts)
    plain = texts.filter(pc.match_substring_regex(texts, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"))
    return np.diff(plain.cast(pa.float64()).to_numpy()) if len(plain) > 1 else np.zeros(1)


def _changes(cells: pa.Array) -> int:
    return pc.sum(pc.not_equal(cells[1:], cells[:-1]), min_count=0).as_py()


def _codes_label(block: Block, name: str, roles: Roles) -> bool:
    """Whether an id is the label's, and so must not cut the rows into sequences."""
    if not roles.labels or (label := roles.labels[0]) not in block.columns:
        return False
    if _GROUP.fullmatch(words_of(name)):
        return False
    pairs = _combinations(block, [name, label])
    return 1 < pairs == _distinct(block.columns[name]) == _distinct(block.columns[label])


def _names_stretches(cells: pa.Array) -> bool:
    """Whether words are too many for a category, and each is held for many rows."""
    if cells.null_count or _share_of_numbers(cells, (), like=True) != 0:
        return False
    return _distinct(cells) > _MOST_UNDECLARED_CATEGORIES and _changes(cells) < len(cells) / 4


def _spans_sequences(block: Block, name: str, roles: Roles) -> bool:
    """Whether a column is constant within each sequence, as the id of a person would be."""
    whole = not block.columns[name].null_count
    keys = [key for key in dict.fromkeys(roles.group + roles.sequence) if key != name]
    return whole and _combinations(block, [*keys, name]) == _combinations(block, keys)


def counts_takes(name: str) -> bool:
    """Whether a sequence column is named like a trial, whose numbers may start over."""
    return bool(_TAKE.fullmatch(words_of(name)) or _COUNTER.fullmatch(words_of(name)))


def _find_features(roles: Roles, block: Block, request: ReadRequest) -> None:
    options = request.options
    if options.feature_columns:
        roles.ignored |= dict.fromkeys(_free(roles, block), _UNLISTED)
    for name in list(roles.features) or _free(roles, block):
        cells = block.columns[name]
        share = _share_of_numbers(cells, options.missing_values, like=True)
        if share is None and re.fullmatch(r"column_\d+", name) and not options.feature_columns:
            roles.ignored[name] = "empty"
            continue
        if name in roles.categorical or (share is not None and share < 0.5):
            sample = cells[:_SAMPLED_ROWS].drop_null()
            prose = is_text(cells) and (pc.mean(pc.count_substring(sample, " ")).as_py() or 0) >= 2
            many = _distinct(cells) > _MOST_UNDECLARED_CATEGORIES
            many |= len(cells) >= 20 and _distinct(cells) > len(cells) / 2
            many |= bool(_REMARK.fullmatch(words_of(name))) and not options.feature_columns
            if name not in roles.categorical and many and (prose or not options.feature_columns):
                roles.ignored[name] = "free text"
                roles.text += [name] if prose else []
                roles.features = [other for other in roles.features if other != name]
                continue
            roles.categorical.add(name)
        roles.features += [] if name in roles.features else [name]
    varied = [name for name in roles.features if _distinct(block.columns[name]) > 1]
    if varied or len(roles.text) != 1:
        roles.text = []
    else:
        del roles.ignored[roles.text[0]]
        roles.ignored |= dict.fromkeys(roles.features, "constant")
        roles.features = []
    if not (roles.features or roles.text or roles.labels):
        ignored = listing(f"{name} ({why})" for name, why in roles.ignored.items())
        are_texts = [*roles.ignored.values()].count("free text") > 1
        raise DataError(
            f"{block.source} has no input column, only {ignored or listing(roles.used)}."
            + " For sources and their targets, pass --task=translate." * are_texts
        )
    limits.FEATURES.check(len(roles.features), block.source)


def _find_series(roles: Roles, block: Block, request: ReadRequest) -> None:
    """Where each time has one row for each city, say, each city is a sequence of its own."""
    options, known = request.options, roles.group + roles.sequence
    forecast = split_names(options.label_column, [*block.columns])
    free = [name for name in _free(roles, block) + roles.features if not find_name(name, forecast)]
    inputs = [*roles.features, *roles.categorical]
    roles.sequence += find_series_keys(block, roles.time, known, free, roles.labels, inputs)


def _combinations(block: Block, names: list[str], rows: int | None = None) -> int:
    """How many different rows these columns have, without those that lack a value."""
    columns = pa.table({name: block.columns[name][:rows] for name in names}).drop_null()
    return len(columns.group_by(names, use_threads=False).aggregate([]))


def _distinct(cells: pa.Array) -> int:
    return pc.count_distinct(cells).as_py()


def _share_of_numbers(cells: pa.Array, absent: tuple[str, ...], like: bool = False) -> float | None:
    """The share of values that are numbers, or with `like` nearly so; None without values."""
    if not is_text(cells):
        return 1.0
    values = present(cells.drop_null()[:_SAMPLED_ROWS], (*NO_NUMBER, *absent)).drop_null()
    pattern = _NUMBER_LIKE if like else r"^[-+]?[\d.,]+([ ']\d{3}[\d.,]*)*([eE][-+]?\d+)?$"
    return pc.mean(pc.match_substring_regex(values, f"{pattern}|^-?(?i:inf)$")).as_py()
