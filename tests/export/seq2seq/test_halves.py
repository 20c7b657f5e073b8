"""Which encoder-decoders export, what is read from their data, and which are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import export
import kgate
from export import Metadata, Seq2Seq
from export.__main__ import main
from export.c import HostStream
from export.conversion import stages_of
from export.seq2seq.data import Filler, end_of, even_padding, padding_of
from export.seq2seq.wiring import _one_hot
from tests.export.importers.h5 import files
from tests.export.seq2seq import pairs
from tests.export.seq2seq.pairs import END, LONGEST, SOURCE, START, TARGET, ids, padded, table

STATED = Metadata(seq2seq=Seq2Seq(START, END, 4))


def in_c(model, data, folder, metadata=STATED):
    result = export.convert(model, data, folder, ["c"], metadata=metadata)
    assert result.targets["c"].verified
    return HostStream(folder / "c"), "\n".join(result.notes)


def test_the_command_takes_the_one_hot_example_whose_padding_is_a_real_token(
    require, tmp_path, capsys
):
    require("gcc")
    model, (sources, inputs) = pairs.one_hot(), pairs.ragged()
    model.save(tmp_path / "m.keras")
    x, y = np.eye(SOURCE)[padded(sources, value=5)], np.eye(TARGET)[padded(inputs, value=4)]
    np.savez(tmp_path / "pairs.npz", x, y)
    paths = [f"--model={tmp_path}/m.keras", f"--calibration={tmp_path}/pairs.npz"]
    main([*paths, f"--out_dir={tmp_path}", "--targets=c", "--output_limit=4"])
    printed = capsys.readouterr().out
    assert f"start token {START}, end token {END}." in printed
    assert f"up to {LONGEST} tokens with id 5, after it" in printed
    translated = list(HostStream(tmp_path / "c").translate_each(sources))
    pairs.assert_greedy(lambda y: model([x, np.eye(TARGET)[y]]), translated, [END], 4, 0.02)


@pytest.mark.parametrize(
    ("kind", "backwards", "side"), [(layers.LSTM, False, "post"), (kgate.GRU, True, "pre")]
)
def test_stacked_layers_answer_as_keras_does_on_padded_data(
    require, tmp_path, kind, backwards, side
):
    """Some releases of Keras drop the mask after the first layer, and the second then runs on."""
    require("gcc")
    model, (sources, inputs) = pairs.stacked(kind, backwards), pairs.ragged()
    x = padded(sources, side)
    stream, _ = in_c(model, {"source": x, "previous": padded(inputs)}, tmp_path)
    for given in (sources, x):
        translated = list(stream.translate_each(given))
        pairs.assert_greedy(lambda y: model([x, y]), translated, [0, END], 4, 0.02)


def test_nested_models_with_a_custom_cell_on_reversed_ragged_sources(require, tmp_path):
    require("gcc")
    model, (sources, inputs) = pairs.nested(), pairs.ragged()
    # Each output then has units of its own, so its int16 no longer tells which is the largest.
    model.layers[-1].bias.assign_sub(1000 * np.eye(TARGET)[0] + 50)
    metadata = Metadata(seq2seq=Seq2Seq(START, END, 4, reverse=True))
    stream, notes = in_c(model, [sources, inputs], tmp_path, metadata)
    x = np.random.default_rng(1).integers(SOURCE, size=(40, 3))
    translated = list(stream.translate_each(x[:, ::-1]))
    pairs.assert_greedy(lambda y: model([x, y]), translated, [END], 4, 5e-5)
    assert "If those of `fit` were, calibrate on them" in notes
    assert "float most" in (tmp_path / "c" / "model.c").read_text()


def test_a_keras_2_file_and_a_table_that_both_halves_share(tmp_path):
    link, options = files.link, {"units": 4, "recurrent_activation": "hard_sigmoid"}
    states = [link("decoded", 1), link("encoder", 0, 1), link("encoder", 0, 2)]
    entries = [
        files.source("a", None),
        files.source("b", None),
        files.layer("Embedding", "decoded", [link("a")], [link("b")], input_dim=13, output_dim=3),
        files.layer("LSTM", "encoder", [link("decoded")], return_state=True, **options),
        files.layer("LSTM", "decoder", states, return_sequences=True, **options),
        files.layer("Dense", "out", [link("decoder")], units=13),
    ]
    weights = {name: files.recurrent(name, 3, 4, 4, len(name)) for name in ("encoder", "decoder")}
    weights["decoded"] = files.drawn("decoded", embeddings=(13, 3))
    weights["out"] = files.drawn("out", kernel=(4, 13), bias=(13,))
    files.write(path := tmp_path / "m.h5", files.graph(entries, link("out")), weights)
    sources, inputs = pairs.ragged()
    export.convert(
        path, [x := padded(sources, "pre"), inputs], tmp_path, ["float"], metadata=STATED
    )
    stream, model = export.Stream(tmp_path / "float.tflite"), export.load_model(path)
    translated = list(stream.translate_each(sources))
    pairs.assert_greedy(lambda y: model([x, y]), translated, [END], 4, 1e-5)


def masking(keeps):
    source, previous = ids("source"), ids("previous")
    state = layers.GRU(8)(table(SOURCE, False)(source), mask=keeps(source))
    h = layers.GRU(8, return_sequences=True)(table(TARGET, False)(previous), initial_state=state)
    return pairs.finished([source, previous], h)


def test_a_mask_made_by_hand_is_followed_or_fails_verification(tmp_path):
    sources, inputs = pairs.ragged(30)
    model, x = masking(lambda x: keras.ops.not_equal(x, 3)), padded(sources, value=3)
    assert not export.convert(model, [x, inputs], tmp_path, ["float"], metadata=STATED).notes
    stream = export.Stream(tmp_path / "float.tflite")
    firsts = [ys[-1] for ys in stream.run_each(stream.seq2seq.steps(s, [START]) for s in sources)]
    np.testing.assert_allclose(firsts, model([x, np.full((30, 1), START)])[:, 0], atol=1e-5)
    # Two ids are masked, and the source has ids that the decoder's table lacks.
    model = masking(lambda x: x > 1)
    with pytest.raises(export.VerificationError, match="departs at step"):
        export.convert(model, [x, inputs], tmp_path, ["float"], metadata=STATED)


def attending(x, y):
    steps, state = layers.GRU(4, return_sequences=True, return_state=True)(x)
    y = layers.GRU(4, return_sequences=True)(y, initial_state=state)
    return layers.Attention(name="culprit")([y, steps])


def peeking(x, y):
    state = layers.GRU(6)(x)
    y = layers.Add(name="culprit")([y, state[:, None]])
    return layers.GRU(6, return_sequences=True)(y, initial_state=state)


def decoding_backwards(x, y):
    decoder = layers.GRU(4, return_sequences=True, go_backwards=True, name="culprit")
    return decoder(y, initial_state=layers.GRU(4)(x))


def looking_ahead(x, y):
    y = layers.Conv1D(4, 3, padding="same", name="culprit")(y)
    return layers.GRU(4, return_sequences=True)(y, initial_state=layers.GRU(4)(x))


def small(halves, outputs=TARGET):
    source, previous = ids("source"), ids("previous")
    h = halves(table(SOURCE, False)(source), table(TARGET, False)(previous))
    return keras.Model([source, previous], layers.Dense(outputs)(h))


def plain(x, y):
    return layers.GRU(4, return_sequences=True)(y, initial_state=layers.GRU(4)(x))


@pytest.mark.parametrize("halves", [attending, peeking, decoding_backwards, looking_ahead])
def test_what_fits_neither_half_is_refused_by_name(halves, tmp_path):
    with pytest.raises(export.ExportError, match="encoder-decoder: layer 'culprit'"):
        export.convert(small(halves), pairs.ragged(), tmp_path, metadata=STATED)
    assert not list(tmp_path.iterdir())


def test_what_the_data_does_not_settle_is_asked_for(tmp_path):
    model, (sources, inputs) = small(plain), pairs.ragged()
    model.layers[-1].bias.assign(100 * np.eye(TARGET)[4])
    for data, call, words in [
        ([sources, [row[1:] for row in inputs]], Seq2Seq(), "must begin with the start token"),
        ([sources, inputs], Seq2Seq(start=3), "begins with 1, but each must begin with .*, 3"),
        ([sources, inputs], Seq2Seq(unknown=SOURCE), "unknown token must be an id from 0 to 12"),
        ([sources, inputs], Seq2Seq(end=END, limit=0), "limit is from 1 to"),
        ([sources, inputs[1:]], Seq2Seq(), "60 sources and 59 decoder inputs"),
        ([inputs, sources], Seq2Seq(), "'previous' of calibration.* from 0 to 6"),
        ([sources, [row[:-1] for row in inputs]], Seq2Seq(), "which token ends an output"),
    ]:
        with pytest.raises(export.ExportError, match=words):
            export.convert(model, data, tmp_path, metadata=Metadata(seq2seq=call))


def test_a_tagger_that_starts_from_another_text_is_no_encoder_decoder():
    model, data = small(plain, outputs=2), [padded(rows, length=8) for rows in pairs.ragged()]
    stages = stages_of(model, data)
    assert stages.given.seq2seq is None and "no `translate`" in stages.notes[-1]
    with pytest.raises(export.ExportError, match="answers must be the ids that it reads"):
        stages_of(model, data, STATED)


class Closed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = small(plain)

    def call(self, x):
        return self.inner([tf.identity(x[0]), x[1]])


class TwoArguments(Closed):
    def call(self, source, previous):
        return self.inner([source, previous])


def test_a_near_miss_is_told_what_keeps_it_from_being_an_encoder_decoder():
    x, y = (padded(rows)[:4] for rows in pairs.ragged())
    model, closed, two = small(plain), Closed(), TwoArguments()
    closed([x, y]), two(x, y)
    signal, previous = keras.Input((None, 3)), ids("previous")
    heard = keras.Model([signal, previous], plain(signal, table(TARGET)(previous)))
    for near, data, words in [
        (heard, [np.full((4, 20, 3), 0.5), y], "takes only tokens"),
        (keras.Model(model.inputs, [model.output, model.layers[-1].input]), [x, y], "2 outputs"),
        (model, [x, y, y], "and no targets"),
        (closed, [x, y], "may only chain layers"),
        (two, [x, y], "has the arguments source, previous"),
    ]:
        with pytest.raises(export.ExportError, match=words):
            stages_of(near, data)


def test_a_masked_id_ends_an_output_only_if_it_is_nothing_but_padding():
    source, previous, (sources, inputs) = ids("source"), ids("previous"), pairs.ragged(8)
    h = plain(table(SOURCE)(source), table(TARGET)(previous))
    model, inside = pairs.finished([source, previous], h), [np.insert(y, 1, 0) for y in inputs]
    for given, stops in (padded(inputs, "pre"), (0, END)), (inside, (END,)):
        assert stages_of(model, [sources, given], STATED).given.seq2seq.stops == stops


def test_unpadded_sources_are_remarked_on_if_padding_would_count():
    source, previous, data = ids("source"), ids("previous"), pairs.ragged(8)
    for between, counts in (layers.Dropout(0.1), 0), (layers.Conv1D(4, 2, padding="causal"), 1):
        h = plain(between(table(SOURCE)(source)), table(TARGET)(previous))
        assert len(stages_of(pairs.finished([source, previous], h), data, STATED).notes) == counts


@pytest.mark.parametrize("width", [1, 2, 8, 9, 700])
def test_one_hot_steps_come_from_a_table_that_is_not_square(width):
    steps = _one_hot(tf.range(width + 1)[:, None], width + 1, width)[:, 0]
    np.testing.assert_array_equal(steps, np.eye(width + 1, width))


@pytest.mark.parametrize(
    ("rows", "masked", "expected"),
    [
        ([[3, 4, 0], [5, 0, 0]], None, (0, False)),
        ([[7, 7, 3], [7, 4, 7], [5, 3, 4]], None, (7, True)),
        ([[3, 4, 5], [4, 5, 3], [5, 3, 4], [3, 9, 9]], None, (9, False)),
        ([[3, 4, 5], [4, 5, 3], [0, 3, 4]], 0, (0, True)),
        ([[1, 4, 2], [1, 5, 2]], None, None),
        ([[3, 4, 0], [5, 0]], None, None),
    ],
)
def test_padding_is_a_run_of_one_token_that_differs_in_length(rows, masked, expected):
    assert padding_of(list(map(np.array, rows)), masked) == expected


def test_sources_of_one_length_may_all_be_padded_alike():
    assert even_padding(np.array([[0, 0, 3], [0, 0, 4]]), 0) == (0, True)
    assert even_padding(np.array([[3, 0], [4, 0]]), 0) == (0, False)
    assert even_padding(np.array([[3, 0], [0, 4]]), 0) is None


@pytest.mark.parametrize(
    ("inputs", "answers", "filler", "end"),
    [
        ([[1, 3, 6], [1, 6]], [[3, 6, 2], [6, 2]], None, 2),  # Each ends in a full stop, 6.
        ([[1, 3, 2], [1, 2]], [[3, 2, 3], [2, 3]], Filler(3, False), 2),  # Padded with spaces.
        ([[1, 3, 4], [1, 2], [1, 2]], [[3, 4, 2], [2, 2], [2, 2]], Filler(0, False), 2),
        ([[1, 3, 4], [1, 3]], [[3, 4, 0], [3, 0]], Filler(0, False), 0),
        ([[1, 3, 4], [1, 3]], [[3, 4, 1], [3, 1]], None, 1),
        ([[1, 3, 4], [1, 4, 3]], [[3, 4, 3], [4, 3, 3]], None, None),
        ([[1, 3], [1, 4], [1, 3]], [[3, 5], [4, 6], [3, 5]], None, None),  # A last word, AM or PM.
        ([[1, 3, 5], [1, 4, 6], [1, 3, 5]], [[3, 5, 3], [4, 6, 3], [3, 5, 4]], None, None),
    ],
)
def test_the_end_is_what_follows_each_output_and_nothing_else(inputs, answers, filler, end):
    assert end_of(list(map(np.array, inputs)), list(map(np.array, answers)), filler) == end


@pytest.mark.parametrize(
    ("inputs", "answers", "filler", "words"),
    [
        ([[1, 3, 6], [1, 6]], [[3, 6, 0], [6, 0]], Filler(0, False), "end in id 6.* state 0,"),
        ([[1, 3], [1, 4]], [[3, 6], [4, 6]], None, "have id 6 once"),
        ([[1, 3, 6], [1, 4, 6]], [[3, 6, 4], [4, 6, 3]], None, "have id 6 once"),
        ([[1, 3, 4], [1, 4], [1, 3]], [[3, 4, 5], [4, 5], [3, 6]], None, "which token ends"),
    ],
)
def test_a_token_that_may_be_part_of_the_output_is_not_taken_for_its_end(
    inputs, answers, filler, words
):
    with pytest.raises(export.ExportError, match=words):
        end_of(list(map(np.array, inputs)), list(map(np.array, answers)), filler)
