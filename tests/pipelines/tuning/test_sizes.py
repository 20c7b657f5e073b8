import pytest

import export
from export import c
from pipelines.tuning.sizes import expected_size, trained_size
from tests.pipelines import toys


@pytest.mark.parametrize("task", ["forecast", "language_model"])
def test_sizes_bound_what_the_arm_compiler_gives(task, tmp_path, require):
    """A forecast starts with weights of zero, which its trained model does not keep."""
    require("arm-none-eabi-gcc")
    require("qemu-system-arm")
    job, trained = toys.trained(task, epochs=1)
    size, expected = trained_size(trained.model, job), expected_size(job, {})
    assert size.flash <= expected.flash <= size.flash + 200 and size.ram == expected.ram

    calibration = [example.x for example in job.splits.train]
    exported = export.convert(trained.model, calibration, tmp_path, ["c"]).targets["c"]
    assert (exported.size, exported.ram) == (size.flash, size.ram)
    # The M0 has the largest code; the tests of the C target cover the other cores.
    measured = c.emulate(tmp_path / "c", cores=["M0"]).step["M0"]
    assert measured.flash <= size.flash and measured.ram <= size.ram


def test_the_expected_size_counts_the_front():
    job, trained = toys.trained("classify", epochs=1, front="conv", stride=2, filters=16)
    size, expected = trained_size(trained.model, job), expected_size(job, {})
    assert size.flash <= expected.flash <= size.flash + 400 and size.ram == expected.ram
    assert expected_size(job, {"front": "none"}).flash < size.flash - 1_000
