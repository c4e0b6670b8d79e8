"""The report's figures and tables, under the questions that they answer."""

from zerortt.analysis.artifacts import adoption, hints, resumption
from zerortt.analysis.artifacts.base import Artifact

QUESTIONS: dict[str, tuple[Artifact, ...]] = {
    "Who offers a shortcut?": (adoption.TFO, resumption.KINDS, adoption.TLS13),
    "How long does it last?": (hints.SHORT, hints.LONG),
}
