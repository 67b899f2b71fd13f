import numpy as np
import pytest

from timbre.core import telephone
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, SAMPLE_RATE, compute_power_spectrum


def make_tone(frequency_hz):
    return np.sin(2 * np.pi * frequency_hz * np.arange(SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32)


@pytest.mark.parametrize(("frequency_hz", "gain"), [(50, 0), (300, 0.707), (1000, 1), (3400, 0.707), (5000, 0)])
def test_telephone_channel_passes_300_to_3400_hz(frequency_hz, gain):
    tone = make_tone(frequency_hz)
    output = telephone.simulate_telephone_channel(tone, np.random.default_rng(0))
    assert output.std() / tone.std() == pytest.approx(gain, abs=0.01)


def test_companding_noise_is_38_db_below_signal():
    tone = make_tone(1000)
    noise = telephone.simulate_telephone_channel(tone, np.random.default_rng(0)) - tone
    assert 20 * np.log10(noise.std() / tone.std()) == pytest.approx(-38, abs=0.5)


def test_spectrum_simulation_approximates_waveform_simulation():
    rng = np.random.default_rng(1)
    samples, gains = rng.standard_normal(4 * SAMPLE_RATE, np.float32), telephone.sample_telephone_gains(rng)

    expected = compute_power_spectrum(telephone.simulate_telephone_channel(samples, rng, gains)).mean(axis=0)
    actual = telephone.simulate_telephone_spectrum(compute_power_spectrum(samples), rng, gains).mean(axis=0)

    in_passband = (BIN_FREQUENCIES_HZ > 400) & (BIN_FREQUENCIES_HZ < 3300)
    np.testing.assert_allclose(actual[in_passband], expected[in_passband], rtol=0.05)
    assert actual[BIN_FREQUENCIES_HZ > 5000].max() < 1e-6 * actual.max()
