"""Builds `kaldi-like` models of any size in seconds. Only the UBM is fitted, since its counts determine the cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from timbre.bundles import load_model
from timbre.core.gmm import Gmm
from timbre.core.lda import Projection
from timbre.core.plda import Plda
from timbre.core.spectrum import FRAMES_PER_SECOND
from timbre.core.subspace import FactorAnalysisModel
from timbre.corpus import CorpusEntry
from timbre.engine.methods.alignment import Aligner
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.methods.ivector import IvectorExtractor
from timbre.engine.model import Model
from timbre.engine.scoring.backend import Backend
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.training.recipes.loading import load_recipe

_RECORDING_COUNT, _UBM_ITERATION_COUNT = 400, 10
_LOADING_SCALE = 0.02


def build_untrained_model(entries: Sequence[CorpusEntry], component_count: int, rank: int) -> Model:
    shipped_model, recipe, rng = load_model(), load_recipe("kaldi-like"), np.random.default_rng(0)
    detector, feature_extractor = shipped_model.detector, recipe.features[0].build_extractor()
    sampled_entries = entries[:: -(-len(entries) // _RECORDING_COUNT)]
    utterances = (detector.detect_speech(entry.load_waveform().channels[0]) for entry in sampled_entries)
    frames = np.concatenate([feature_extractor.extract_features(each) for each in utterances if each.speech_mask.any()])
    ubm = Gmm.from_frames(frames, component_count, rng)
    for _ in range(_UBM_ITERATION_COUNT):
        ubm = ubm.update_parameters(ubm.accumulate_statistics(frames, second_order=True))
    frame_weight = recipe.ubm.frame_weight
    aligner = Aligner(feature_extractor, ubm, frame_weight, frame_weight * recipe.ubm.max_seconds * FRAMES_PER_SECOND)
    loadings = _LOADING_SCALE * rng.standard_normal((*ubm.means.shape, rank), np.float32)
    extractor = IvectorExtractor(aligner, FactorAnalysisModel.from_loadings(ubm.means, ubm.variances, loadings))
    dimension = recipe.backend.lda
    projection = Projection(np.zeros(rank, np.float32), np.eye(rank, dimension, dtype=np.float32))
    plda = Plda(np.zeros(dimension), np.eye(dimension), np.ones(dimension)).astype(np.float32)
    method = EmbeddingMethod((extractor,), ScoreFusion((Backend(projection, plda),), (1.0,), None))
    calibration = replace(shipped_model.require_calibration(), contrast_axis=np.zeros(dimension, np.float32))
    return Model(detector, method, calibration)
