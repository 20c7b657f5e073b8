"""The few lines that tell a user how their data was understood."""

import statistics
from collections.abc import Sequence, Sized

from export.origins import less_origin
from pipelines.data.examples import Encoding, Example
from pipelines.data.plumbing.names import counted, listing
from pipelines.data.recordings import Corpus, ReadRequest


def summarize(
    corpus: Corpus,
    encoding: Encoding,
    parts: dict[str, Sequence[Example]],
    methods: dict[str, str],
    request: ReadRequest,
    noise: Sized | None = None,
    more: Sequence[tuple[str, str]] = (),
) -> str:
    files = len({recording.file.path for recording in corpus.recordings})
    source = corpus.options.data_format or "generated"
    rows = [
        ("read", f"{counted(files, 'file')} ({source}), to {encoding.task}".replace("_", " ")),
        ("inputs", _inputs(encoding)),
        *corpus.roles,
        *([("rate", f"a row {encoding.grid}")] if encoding.grid else []),
        *request.label_spec.describe(corpus, encoding, next(iter(parts.values()))),
        *((part, _sizes(examples, methods.get(part, ""))) for part, examples in parts.items()),
        *([("noise", _duration(noise, encoding))] if noise is not None else []),
        *more,
        *(("note", line) for line in request.notes.lines()),
    ]
    return "\n".join(f"{title:<11}{text}" for title, text in rows)


def _inputs(encoding: Encoding) -> str:
    if encoding.vocabulary:
        return f"{encoding.options.tokens}, a vocabulary of {len(encoding.vocabulary):,}"
    if audio := encoding.audio:
        return f"{audio.bands} log-mel bands every {audio.hop_ms:g} ms at {audio.sample_rate} Hz"
    names = listing(
        less_origin(c.name, c.origin)
        if c.categories is None
        else f"{c.name} ({len(c.categories)} categories)"
        for c in encoding.columns
    )
    samples = encoding.options.samples_per_step
    return names + (f"; {samples} rows a step" if samples > 1 else "")


def _duration(frames: Sized, encoding: Encoding) -> str:
    assert encoding.audio is not None
    return f"{len(frames) * encoding.audio.hop_ms / 1000:,.1f} s, to mix into training"


def _sizes(examples: Sequence[Example], method: str) -> str:
    if not (lengths := [len(example.x) for example in examples]):
        return method
    span = f"{min(lengths):,}"
    if min(lengths) < max(lengths):
        span += f" to {max(lengths):,} steps (median {statistics.median_low(lengths):,})"
    else:
        span += " steps"
    return f"{counted(len(lengths), 'sequence')} of {span}" + (f", {method}" if method else "")
