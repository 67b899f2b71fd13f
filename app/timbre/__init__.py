"""Speaker verification, in this process or through a running service.

    model = timbre.load_model()
    template = model.enroll_speaker([timbre.decode_audio("enroll.wav")])
    result = model.verify_speaker(template, timbre.decode_audio("probe.wav"), max_false_accept=0.01)
    result = timbre.Client(url, api_key).verify_speaker("alice", "probe.wav")

The public names are those in `__all__`, in `timbre.client.__all__`, and the classes of `timbre.results` and
`timbre.errors`. Each is imported on first use, so `import timbre` does not load NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from timbre.audio import decode_audio as decode_audio
    from timbre.bundles import Bundle as Bundle
    from timbre.bundles import load_bundle as load_bundle
    from timbre.bundles import load_model as load_model
    from timbre.client import ApiError as ApiError
    from timbre.client import AsyncClient as AsyncClient
    from timbre.client import Client as Client
    from timbre.core.waveform import Waveform as Waveform
    from timbre.corpus import CorpusEntry as CorpusEntry
    from timbre.corpus import read_corpus as read_corpus
    from timbre.engine.model import Model as Model
    from timbre.engine.speaker_embedding import SpeakerEmbedding as SpeakerEmbedding
    from timbre.engine.templates import SpeakerTemplate as SpeakerTemplate
    from timbre.errors import TimbreError as TimbreError
    from timbre.evaluation import Evaluation as Evaluation
    from timbre.evaluation import TrialList as TrialList
    from timbre.evaluation import evaluate_model as evaluate_model
    from timbre.evaluation import generate_trials as generate_trials
    from timbre.evaluation import read_trial_list as read_trial_list
    from timbre.results import AudioQuality as AudioQuality
    from timbre.results import VerificationResult as VerificationResult
    from timbre.training.pipeline import train_model as train_model
    from timbre.training.progress import Notice as Notice
    from timbre.training.progress import NoticeKind as NoticeKind
    from timbre.training.progress import ProgressReporter as ProgressReporter

_EXPORT_MODULES = {
    "ApiError": "timbre.client",
    "AsyncClient": "timbre.client",
    "AudioQuality": "timbre.results",
    "Bundle": "timbre.bundles",
    "Client": "timbre.client",
    "CorpusEntry": "timbre.corpus",
    "Evaluation": "timbre.evaluation",
    "Model": "timbre.engine.model",
    "Notice": "timbre.training.progress",
    "NoticeKind": "timbre.training.progress",
    "ProgressReporter": "timbre.training.progress",
    "SpeakerEmbedding": "timbre.engine.speaker_embedding",
    "SpeakerTemplate": "timbre.engine.templates",
    "TimbreError": "timbre.errors",
    "TrialList": "timbre.evaluation",
    "VerificationResult": "timbre.results",
    "Waveform": "timbre.core.waveform",
    "decode_audio": "timbre.audio",
    "load_bundle": "timbre.bundles",
    "load_model": "timbre.bundles",
    "train_model": "timbre.training.pipeline",
    "evaluate_model": "timbre.evaluation",
    "generate_trials": "timbre.evaluation",
    "read_corpus": "timbre.corpus",
    "read_trial_list": "timbre.evaluation",
}

__all__ = list(_EXPORT_MODULES)

if not TYPE_CHECKING:  # a visible `__getattr__` would make type checkers accept misspelled names

    def __getattr__(name: str) -> object:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_EXPORT_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
