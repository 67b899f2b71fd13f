from dataclasses import dataclass

from timbre.core.arrays import Floats
from timbre.results import AudioQuality


@dataclass(frozen=True, eq=False)
class SpeakerEmbedding:
    """One model's representation of one recording. It is not valid for any other model.

    `vector` is the input to scoring; for GMM-UBM and JFA it holds Baum-Welch statistics.
    `Model.export_embedding` returns a vector for use outside Timbre.
    """

    vector: Floats
    quality: AudioQuality
    frames: Floats | None = None  # features, for methods that score a probe frame by frame; never stored
