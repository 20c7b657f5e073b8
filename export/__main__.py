"""Exports a Keras model for phones and microcontrollers, and verifies every file.

python -m export --model=any.keras --calibration=x.npy --out_dir=DIR
"""

import dataclasses
import sys
from pathlib import Path

from absl import flags

from export.plumbing.console import one_line_errors
from export.plumbing.errors import UserError, VerificationError
from export.targets import TARGETS, checked_targets


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, meaning in {
        "model": "The .keras file.",
        "calibration": "A .npy file of training data: [sequences, time, features], or one "
        "recording [time, features]. Token ids have no features axis.",
        "out_dir": "The folder to write into.",
    }.items():
        flags.DEFINE_string(name, None, meaning, values, required=True)
    flags.DEFINE_list("targets", None, f"Any of {','.join(TARGETS)}. Default: all.", values)
    flags.DEFINE_string("name", "model", "The prefix of the generated C, C++ and Java.", values)
    flags.DEFINE_list("features", None, "The name of each input. Default: the run's.", values)
    flags.DEFINE_list("labels", None, "The name of each output. Default: the run's.", values)
    flags.DEFINE_bool("emulate", False, "Measure the C on emulated Cortex-M cores.", values)
    return values


def parse(argv: list[str]) -> flags.FlagValues:
    values = define_flags()
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
        print(__doc__, *(f"  --{name:<13}{values[name].help}" for name in values), sep="\n")
        sys.exit(0)
    try:
        extra = values(argv)[1:]
    except flags.Error as error:
        raise UserError(f"{error} (see --help)") from error
    if extra:
        raise UserError(f"{extra[0]!r} is no flag. Write --name=value (see --help).")
    if values.targets is not None:
        checked_targets(values.targets)
    if values.emulate and "c" not in (values.targets or TARGETS):
        raise UserError("--emulate measures the generated C. Add c to --targets.")
    return values


def main(argv: list[str]) -> None:
    options = parse(argv)

    from export import c
    from export.c.text import check_name
    from export.importers.keras_file import load_array, load_model
    from export.importers.run_metadata import find_metadata

    check_name(options.name)
    if options.emulate:
        c.require_emulator()
    data = load_array(options.calibration)
    model = load_model(options.model)
    metadata, remark = find_metadata(Path(options.model), model)
    if remark:
        print(remark, flush=True)
    if options.features is not None:
        metadata = dataclasses.replace(metadata, features=tuple(options.features))
    if options.labels is not None:
        metadata = dataclasses.replace(metadata, labels=tuple(options.labels))

    from export.conversion import convert

    features = getattr(model, "input_shape", ())[2:]
    one_recording = data.ndim < 2 or (data.ndim == 2 and data.shape[1:] == features)
    try:
        export = convert(
            model,
            [data] if one_recording else data,
            options.out_dir,
            options.targets or None,
            metadata=metadata,
            name=options.name,
        )
    except VerificationError as error:
        print(error.export.table())
        raise
    print(export.table())
    if options.emulate and not export.targets["c"].skipped:
        print(c.emulate(Path(options.out_dir) / "c", options.name).table())


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv)
