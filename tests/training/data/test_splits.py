from collections import Counter
from pathlib import Path

from timbre.corpus import CorpusEntry, FileSource
from timbre.training.data.splits import count_speakers, hold_out_speakers, select_balanced_entries


def make_entries(speaker_count, recording_count):
    return [
        CorpusEntry(FileSource(Path("a.wav")), f"{speaker}/{index}", str(speaker), str(2 * index // recording_count))
        for speaker in range(speaker_count)
        for index in range(recording_count)
    ]


def test_hold_out_speakers_partitions_entries_by_speaker():
    entries = make_entries(100, 4)
    remaining, held_out = hold_out_speakers(entries, 60, 0.25, seed=0)
    assert (count_speakers(remaining), count_speakers(held_out)) == (75, 25)
    assert Counter(remaining + held_out) == Counter(entries)


def test_select_balanced_entries_covers_every_speaker_and_session():
    selected = select_balanced_entries(make_entries(10, 200), 40)
    assert list(Counter((entry.speaker_id, entry.session_id) for entry in selected).values()) == [2] * 20


def test_select_balanced_entries_keeps_two_recordings_per_speaker():
    selected = select_balanced_entries(make_entries(50, 4), 20)
    assert list(Counter(entry.speaker_id for entry in selected).values()) == [2] * 10
