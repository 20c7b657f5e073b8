"""The rules by name, and as the JSON that a file's metadata holds."""

from dataclasses import fields
from typing import Any

from export.decisions.alarm import Alarm
from export.decisions.classifier import Classifier
from export.decisions.ctc.beam import CtcBeam
from export.decisions.ctc.greedy import CtcGreedy
from export.decisions.detector import Detector
from export.decisions.rule import Rule
from export.plumbing.errors import UserError

RULES: dict[str, type[Rule]] = {
    "alarm": Alarm,
    "classifier": Classifier,
    "ctc_beam": CtcBeam,
    "ctc_greedy": CtcGreedy,
    "detector": Detector,
}


def name_of(rule: Rule) -> str:
    for name, kind in RULES.items():
        if type(rule) is kind:
            return name
    raise UserError(f"Enter the rule {type(rule).__name__} in export.decisions.table.RULES.")


def to_json(rule: Rule) -> dict[str, Any]:
    given = {one.name: getattr(rule, one.name) for one in fields(rule) if one.init}
    return {"rule": name_of(rule), **given}


def from_json(stored: dict[str, Any], source: object) -> Rule:
    settings = dict(stored)
    if (name := settings.pop("rule")) not in RULES:
        raise UserError(
            f"{source} decides by the rule {name!r}, which is not one of this kgate's. Upgrade "
            "kgate, or enter your own rule in export.decisions.table.RULES."
        )
    return RULES[name](**settings)
