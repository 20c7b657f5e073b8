"""The jobs that a model can be trained for. A new one is a subclass of Task and a line here."""

from pipelines.data.options import Need
from pipelines.tasks.anomaly import Anomaly
from pipelines.tasks.base import Task
from pipelines.tasks.classes import Classify, Tag
from pipelines.tasks.language_model import LanguageModel
from pipelines.tasks.numbers import Forecast, Regress

TASKS: dict[Need, type[Task]] = {
    Need.SEQUENCE_CLASS: Classify,
    Need.SEQUENCE_NUMBER: Regress,
    Need.STEP_CLASS: Tag,
    Need.FUTURE: Forecast,
    Need.ABNORMAL: Anomaly,
    Need.NEXT_TOKEN: LanguageModel,
}
