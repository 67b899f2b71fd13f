import numpy as np
import pytest

from tests.support.audio import load_samples
from timbre.core.spectrum import SAMPLE_RATE
from timbre.engine.streaming import EARLY_STOP, MAX_SECONDS, NO_EARLY_STOP, STEP_SECONDS, StreamAnalyzer

STEP_SAMPLES = round(STEP_SECONDS * SAMPLE_RATE)


def analyze_stream(analyzer, samples):
    ends = range(STEP_SAMPLES, len(samples) + 1, STEP_SAMPLES)
    return [analyzer.analyze_step(samples[end - STEP_SAMPLES : end]) for end in ends]


def make_silence(seconds):
    return np.random.default_rng(0).normal(0, 1e-4, seconds * SAMPLE_RATE).astype(np.float32)


@pytest.mark.parametrize("policy", [EARLY_STOP, NO_EARLY_STOP])
def test_checkpoint_and_final_rates_sum_to_max_false_accept(model, policy):
    analyzer = StreamAnalyzer(model, policy, 0.01)
    analyses = analyze_stream(analyzer, np.tile(load_samples("john"), 2))
    checkpoint_seconds = [analysis.speech_seconds for analysis in analyses if analysis.may_accept]
    assert checkpoint_seconds == pytest.approx([seconds + 0.3 for seconds in policy.checkpoint_seconds], abs=0.3)
    total_rate = len(checkpoint_seconds) * analyzer.early_false_accept_rate + analyzer.final_false_accept_rate
    assert total_rate == pytest.approx(0.01)
    assert analyzer.final_false_accept_rate > 0


def test_analyzer_counts_all_speech_with_bounded_window(model):
    samples = np.concatenate([load_samples("john"), make_silence(7), load_samples("cori"), load_samples("ljspeech")])
    analyses = analyze_stream(StreamAnalyzer(model, NO_EARLY_STOP, 0.01), samples)
    assert max(len(analysis.utterance.samples) for analysis in analyses if analysis.utterance) == 8 * SAMPLE_RATE
    expected_seconds = model.detector.detect_speech(samples).quality.speech_seconds
    assert analyses[-1].speech_seconds == pytest.approx(expected_seconds, rel=0.1)


def test_analyzer_keeps_speech_in_window_across_long_pauses(model):
    first, second = np.split(load_samples("john")[SAMPLE_RATE : 4 * SAMPLE_RATE], 2)
    samples = np.concatenate([make_silence(10), first, make_silence(20), second])
    analysis = analyze_stream(StreamAnalyzer(model, EARLY_STOP, 0.01), samples)[-1]
    assert analysis.utterance.quality.speech_seconds == pytest.approx(analysis.speech_seconds, abs=0.2)
    assert analysis.speech_seconds > 2


def test_analyzer_reaches_duration_limit_on_silence_without_utterance(model):
    analyzer = StreamAnalyzer(model, EARLY_STOP, 0.01)
    analyses = analyze_stream(analyzer, make_silence(int(MAX_SECONDS) - 1))
    assert not any(analysis.utterance or analysis.may_accept for analysis in analyses)
    assert not analyzer.is_at_limit
    analyze_stream(analyzer, make_silence(1))
    assert analyzer.is_at_limit


def test_analyzer_reaches_speech_limit_of_policy(model):
    analyzer = StreamAnalyzer(model, EARLY_STOP, 0.01)
    for step in load_samples("john")[: 30 * STEP_SAMPLES].reshape(30, -1):
        analysis = analyzer.analyze_step(step)
        assert analyzer.is_at_limit == (analysis.speech_seconds >= EARLY_STOP.max_speech_seconds)
    assert analyzer.is_at_limit
