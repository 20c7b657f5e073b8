"""A saved run that lacks --leak_checks reads and splits its data as it did."""

from tests.pipelines.data.samples import noise_rows, read, write


def test_undated_forecasts_are_held_out_by_sequence(tmp_path):
    for n in range(8):
        write(tmp_path / f"{n}.csv", [["a", "b"], *noise_rows(60, n)])
    assert "by time" in read(tmp_path, "forecast").summary
    splits = read(tmp_path, "forecast", leak_checks=False)
    assert "by sequence" in splits.summary and {len(one.x) for one in splits.test} == {60}


def test_a_copy_of_the_label_and_a_level_of_people_stay(tmp_path):
    for code, move in enumerate(("sit", "walk")):
        for n, person in enumerate(("anna", "ben", "cem", "dora")):
            (tmp_path / move / person).mkdir(parents=True)
            rows = [[*row, code] for row in noise_rows(20, 10 * code + n)]
            write(tmp_path / move / person / "1.csv", [["a", "b", "mode"], *rows])
    splits = read(tmp_path, leak_checks=False)
    assert splits.encoding.labels == ("sit", "walk") and "by group" in splits.summary
    assert splits.encoding.features == ("a", "b", "mode")
