"""Decoding of audio files and PCM streams to 16 kHz samples."""

from timbre.audio.decoding import decode_audio
from timbre.audio.flac import encode_flac
from timbre.audio.limits import MAX_SECONDS
from timbre.audio.raw_pcm import PcmStream
from timbre.audio.resampling import resample_audio

__all__ = ["MAX_SECONDS", "PcmStream", "decode_audio", "encode_flac", "resample_audio"]
