"""From the files of a Kaldi recipe to an embedding method. C components, D features, R rank, K LDA dimensions."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.gmm import FullGmm, GaussianMixture, Gmm
from timbre.core.lda import Projection
from timbre.core.plda import Plda
from timbre.engine.frontend.kaldi import KaldiDeltas, KaldiFeatureExtractor, KaldiMfcc, KaldiVad
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.methods.kaldi import KaldiAligner, KaldiIvectorExtractor
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.engine.scoring.kaldi import KaldiBackend
from timbre.errors import InvalidBundle
from timbre.training.importers.kaldi.options import read_options
from timbre.training.importers.kaldi.reader import open_kaldi_file
from timbre.training.progress import ProgressReporter


def convert_kaldi_model(directories: Sequence[Path], progress: ProgressReporter) -> EmbeddingMethod:
    """With transform.mat the back end follows the voxceleb recipe, and without it the sre10 recipe."""
    feature_extractor = _read_feature_extractor(directories, progress)
    feature_count = feature_extractor.mfcc.num_ceps * (feature_extractor.deltas.delta_order + 1)
    extractor_path, mean_path, plda_path = (
        _require_file(directories, name) for name in ("final.ie", "mean.vec", "plda")
    )
    ubm = read_ubm(_require_file(directories, "final.ubm", "final.dubm"), feature_count)
    lda_path = _find_file(directories, "transform.mat")
    means, whitening_matrices, loadings = _read_extractor(extractor_path, *ubm.means.shape)
    extractor = KaldiIvectorExtractor(
        feature_extractor, KaldiAligner(ubm), means, whitening_matrices, loadings, lda_path is None
    )
    projection = _read_projection(mean_path, lda_path, loadings.shape[2])
    backend = KaldiBackend(projection, _read_plda(plda_path, projection.matrix.shape[1]), lda_path is None)
    return EmbeddingMethod((extractor,), ScoreFusion((backend,), (1.0,), None))


def read_ubm(path: Path, feature_count: int) -> GaussianMixture:
    with open_kaldi_file(path) as reader:
        is_full = reader.read_token("<FullGMM>", "<DiagGMM>") == "<FullGMM>"
        if reader.read_token("<GCONSTS>", "<WEIGHTS>") == "<GCONSTS>":
            reader.read_vector()
            reader.read_token("<WEIGHTS>")
        weights = reader.read_vector()
        reader.read_token("<MEANS_INVCOVARS>" if is_full else "<MEANS_INVVARS>")
        scaled_means = reader.read_matrix()
        _validate_shape(scaled_means, (len(weights), feature_count), "mfcc.conf and delta_opts")
        reader.read_token("<INV_COVARS>" if is_full else "<INV_VARS>")
        if not (weights > 0).all():
            raise ValueError("a component's weight is not positive")
        if is_full:
            covariances = np.linalg.inv([reader.read_symmetric_matrix(feature_count) for _ in weights])
            means = np.matvec(covariances, scaled_means)
            return FullGmm(*_convert_to_float32(weights, means, np.linalg.cholesky(covariances)))
        precisions = reader.read_matrix()
        _validate_shape(precisions, scaled_means.shape, "the means")
        if not (precisions > 0).all():
            raise ValueError("a variance is not positive")
        return Gmm(*_convert_to_float32(weights, scaled_means / precisions, 1 / precisions))


def _read_feature_extractor(directories: Sequence[Path], progress: ProgressReporter) -> KaldiFeatureExtractor:
    mfcc = read_options(_require_file(directories, "mfcc.conf"), KaldiMfcc)
    vad = read_options(_require_file(directories, "vad.conf"), KaldiVad)
    if delta_path := _find_file(directories, "delta_opts"):
        return KaldiFeatureExtractor(mfcc, vad, read_options(delta_path, KaldiDeltas))
    progress.report_warning("There is no delta_opts file, so Kaldi's defaults apply: --delta-window=2 --delta-order=2.")
    return KaldiFeatureExtractor(mfcc, vad, KaldiDeltas())


def _read_extractor(path: Path, component_count: int, feature_count: int) -> list[Floats]:
    """Return the `means`, `whitening_matrices` and `loadings` of a KaldiIvectorExtractor."""
    with open_kaldi_file(path) as reader:
        reader.read_token("<IvectorExtractor>")
        reader.read_token("<w>")
        if reader.read_matrix().size:
            raise ValueError("it was trained with --use-weights=true, which is not supported")
        reader.read_token("<w_vec>")
        reader.read_vector()
        reader.read_token("<M>")
        if (stored_count := reader.read_size()) != component_count:
            raise ValueError(f"it has {stored_count} components, but the UBM has {component_count}")
        matrices = np.array([reader.read_matrix().astype(np.float32) for _ in range(component_count)])
        _validate_shape(matrices[0], (feature_count, matrices.shape[2]), "the UBM")
        reader.read_token("<SigmaInv>")
        precisions = [reader.read_symmetric_matrix(feature_count) for _ in range(component_count)]
        whitening_matrices = np.linalg.cholesky(precisions).astype(np.float32)
        reader.read_token("<IvectorOffset>")
        means = reader.read_float() * matrices[:, :, 0]
        reader.read_token("</IvectorExtractor>")
        return [means, whitening_matrices, whitening_matrices.mT @ matrices]


def _read_projection(mean_path: Path, lda_path: Path | None, rank: int) -> Projection:
    with open_kaldi_file(mean_path) as reader:
        mean = reader.read_vector()
        _validate_shape(mean, (rank,), "final.ie")
    if lda_path is None:  # Kaldi normalizes to a length of √R, and Timbre to 1
        return Projection(*_convert_to_float32(mean / rank**0.5, np.eye(rank)))
    with open_kaldi_file(lda_path) as reader:
        matrix = reader.read_matrix()
        if matrix.shape[1] == rank + 1:  # the last column is an offset, which equals a shift of the mean
            matrix, offset = matrix[:, :-1], matrix[:, -1]
            mean -= np.linalg.lstsq(matrix, offset)[0]
        _validate_shape(matrix, (min(len(matrix), rank), rank), "final.ie")
    return Projection(*_convert_to_float32(mean, matrix.T))


def _read_plda(path: Path, dimension: int) -> Plda:
    with open_kaldi_file(path) as reader:
        reader.read_token("<Plda>")
        mean, transform, between_variances = reader.read_vector(), reader.read_matrix(), reader.read_vector()
        for array in (mean, transform, between_variances):
            _validate_shape(array, (dimension,) * array.ndim, "final.ie and transform.mat")
        if (between_variances < 0).any():
            raise ValueError("a between-speaker variance is negative")
    scale = dimension**0.5  # Kaldi normalizes to a length of √K, and Timbre to 1
    return Plda(mean / scale, transform.T * scale, between_variances).astype(np.float32)


def _find_file(directories: Sequence[Path], name: str) -> Path | None:
    """Search each directory and its conf/. Raise InvalidBundle if two files of that `name` differ."""
    candidates = (path for directory in directories for path in (directory / name, directory / "conf" / name))
    paths = [path for path in candidates if path.is_file() or path.is_symlink()]
    for path in paths[1:]:
        if not filecmp.cmp(paths[0], path, shallow=False):
            raise InvalidBundle(f"{paths[0]} and {path} differ. Specify only one of their directories.")
    return paths[0] if paths else None


def _require_file(directories: Sequence[Path], *names: str) -> Path:
    for name in names:
        if path := _find_file(directories, name):
            return path
    raise InvalidBundle(f"There is no {' or '.join(names)} in {', '.join(map(str, directories))}. Add its directory.")


def _validate_shape(array: Floats, expected_shape: tuple[int, ...], source: str) -> None:
    if array.shape != expected_shape or not array.size:
        raise ValueError(f"it has an array of shape {array.shape}; expected {expected_shape} from {source}")


def _convert_to_float32(*arrays: Floats) -> list[Floats]:
    return [np.ascontiguousarray(array, np.float32) for array in arrays]
