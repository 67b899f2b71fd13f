from pathlib import Path

import numpy as np
import pytest

from timbre.corpus import CorpusEntry, FileSource
from timbre.errors import InvalidCorpus
from timbre.evaluation import generate_trials, read_trial_list


def make_entry(entry_id, role="", gender=""):
    speaker_id, session_id, _ = entry_id.split("/")
    return CorpusEntry(FileSource(Path(entry_id)), entry_id, speaker_id, session_id, gender, role)


ENTRIES = [
    make_entry("ann/1/a.wav", "enroll"),
    make_entry("ann/1/b.wav", "enroll"),
    make_entry("ann/2/c.wav"),
    make_entry("bob/1/d.wav"),
]


def list_trials(trial_list):
    return [
        (trial_list.enrollments[model].entry_indices, probe, is_target)
        for model, probe, is_target in zip(
            trial_list.enrollment_indices, trial_list.probe_indices, trial_list.is_target, strict=True
        )
    ]


@pytest.fixture
def parse_trials(tmp_path):
    def parse_trials(text, entries=ENTRIES, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return read_trial_list(tmp_path / "list.txt", entries)

    return parse_trials


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "enrolled_indices"),
    [
        ("model\tprobe\tlabel\nann_1\tann/2/c.wav\ttarget\nann_1\tbob/1/d.wav\tnontarget\n", (0, 1)),
        ("Trials\r\n\r\nLabel;Test;Enroll\r\nTRUE;ann\\2\\c.wav;ann\r\n;;\r\nFALSE;.\\bob\\1\\d.wav;ann\r\n", (0, 1)),
        ("model probe label\nann c Target\nann  d  Non-Target", (0, 1)),
        ("ann c target\n\nann\td.wav  nontarget\n", (0, 1)),
        ("ann,c,1\nann,d,0\n", (0, 1)),
        ("1 ann/1/b.wav ann/2/c.wav\n0 ann/1/b.wav bob/1/d.wav\n", (1,)),
        ('{"model": "b", "probe": "c", "label": true}\n{"model": "b", "probe": "d", "label": 0}\n', (1,)),
    ],
    ids=["table", "spreadsheet", "spaces", "kaldi", "no header", "voxceleb", "json lines"],
)
def test_read_trial_list_parses_each_format(parse_trials, text, enrolled_indices, encoding):
    assert list_trials(parse_trials(text, encoding=encoding)) == [
        (enrolled_indices, 2, True),
        (enrolled_indices, 3, False),
    ]


def test_speaker_enrollment_excludes_probes_without_roles(parse_trials):
    entries = [make_entry(entry.id) for entry in ENTRIES]
    assert parse_trials("ann b target\nann d nontarget\n", entries).enrollments[0].entry_indices == (0, 2)


def test_get_trial_speakers_infers_speakers_from_target_trials(parse_trials):
    entries = [CorpusEntry(entry.source, entry.id) for entry in ENTRIES]
    enrollment_speakers, probe_speakers = parse_trials("1 a b\n1 b c\n0 c d\n", entries).get_trial_speakers()
    assert len({*enrollment_speakers, *probe_speakers[:2]}) == 1 and probe_speakers[2] != probe_speakers[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "both target and non-target"),
        ("ann c target\n", "both target and non-target"),
        ("ann c target\n\nann d maybe\n", "line 3: the label"),
        ("ann c target\nann d\n", "line 2: expected"),
        ("ann c target\nann e nontarget\n", "line 2: .* no entry with the id 'e'"),
        ("ann c target\neve d nontarget\n", "line 2: .* no entry with the id 'eve'"),
        ("ann c target\nbob d nontarget\n", "line 2: every recording of 'bob' is a probe"),
        ("ann c target\nann d nontarget\nann c nontarget\n", "line 3: .* target trial on line 1"),
        ("model,probe\nann,c\n", "line 1: there is no 'label' column"),
    ],
)
def test_trial_list_error_names_line(parse_trials, text, message):
    with pytest.raises(InvalidCorpus, match=message):
        parse_trials(text)


def test_read_trial_list_rejects_ambiguous_probe_id(parse_trials):
    with pytest.raises(InvalidCorpus, match=r"line 1: 'c' is ambiguous: it matches ann/2/c\.wav and bob/2/c\.wav"):
        parse_trials("ann c target\nann d nontarget\n", [*ENTRIES, make_entry("bob/2/c.wav")])


def test_generate_trials_crosses_sessions_within_gender():
    entries = [
        make_entry(f"{speaker}/{session}/{n}", gender="fm"[speaker % 2])
        for speaker in range(6)
        for session in "ab"
        for n in range(4)
    ]
    generated_trials = list_trials(generate_trials(entries))
    assert len(generated_trials) == 12 * (4 + 2 * 8)
    for enrolled_indices, probe, is_target in generated_trials:
        enrollment_entry, probe_entry = entries[enrolled_indices[0]], entries[probe]
        assert len(enrolled_indices) == 3 and enrollment_entry.gender == probe_entry.gender
        assert is_target == (enrollment_entry.speaker_id == probe_entry.speaker_id)
        assert not (is_target and enrollment_entry.session_id == probe_entry.session_id)


def test_generate_trials_follows_roles():
    entries = [
        *ENTRIES[:2],
        make_entry("ann/1/x", "probe"),
        make_entry("ann/2/c", "probe"),
        make_entry("bob/1/d", "probe"),
    ]
    assert list_trials(generate_trials(entries)) == [((0, 1), 3, True), ((0, 1), 4, False)]


def test_generate_trials_splits_single_session_and_limits_nontargets():
    trial_list = generate_trials(
        [make_entry(f"{speaker}//{n}") for speaker in range(50) for n in range(4)], max_nontargets=500
    )
    assert np.bincount(trial_list.is_target).tolist() == [500, 100]
    assert not any(probe in enrolled_indices for enrolled_indices, probe, _ in list_trials(trial_list))


@pytest.mark.parametrize("entry_ids", [[], ["ann/1/a", "ann/1/b"], ["ann/1/a", "bob/1/b"]])
def test_generate_trials_rejects_insufficient_corpus(entry_ids):
    with pytest.raises(InvalidCorpus, match="two speakers"):
        generate_trials([make_entry(entry_id) for entry_id in entry_ids])


@pytest.mark.parametrize(
    ("entry_ids", "model_id", "message"),
    [
        (["a/b_c/1", "a_b/c/2"], "a_b_c", "session 'b_c' of speaker 'a' and session 'c' of speaker 'a_b'"),
        (["a/b/1", "a_b/c/2"], "a_b", "session 'b' of speaker 'a' and speaker 'a_b'"),
    ],
)
def test_read_trial_list_rejects_ambiguous_model_id(parse_trials, entry_ids, model_id, message):
    entries = [*ENTRIES, *map(make_entry, entry_ids)]
    with pytest.raises(InvalidCorpus, match=f"line 2: '{model_id}' is ambiguous: it matches {message}"):
        parse_trials(f"ann c target\n{model_id} d nontarget\n", entries)


def test_read_trial_list_rejects_model_id_of_both_speaker_and_recording(parse_trials):
    entries = [*ENTRIES, CorpusEntry(FileSource(Path("x.wav")), "ann", "bob")]
    with pytest.raises(InvalidCorpus, match="matches speaker 'ann' and recording 'ann'"):
        parse_trials("ann c target\nann d nontarget\n", entries)


def test_generate_trials_separates_sessions_with_equal_model_ids():
    entries = [make_entry(entry_id) for entry_id in ("a/b_c/1", "a/b_c/2", "a_b/c/3", "a_b/c/4")]
    assert [enrollment.entry_indices for enrollment in generate_trials(entries).enrollments] == [(0,), (2,)]


def test_generate_trials_excludes_probe_roles_from_enrollments():
    entries = [make_entry("ann/1/a", "probe"), make_entry("ann/1/b", "enroll"), make_entry("bob/1/c", "probe")]
    assert list_trials(generate_trials(entries)) == [((1,), 0, True), ((1,), 2, False)]


@pytest.mark.parametrize(("roles", "expected_indices"), [(("enroll", ""), (0,)), (("probe", ""), (1,))])
def test_speaker_enrollment_follows_roles(parse_trials, roles, expected_indices):
    entries = [make_entry("ann/1/a", roles[0]), make_entry("ann/1/b", roles[1]), *ENTRIES[2:]]
    assert parse_trials("ann c target\nann d nontarget\n", entries).enrollments[0].entry_indices == expected_indices


def test_generate_trials_crosses_genders_without_same_gender_impostors():
    entries = [make_entry("ann/1/a", gender="f"), make_entry("ann/1/b", gender="f"), make_entry("bob/1/c", gender="m")]
    assert list_trials(generate_trials(entries)) == [((0,), 1, True), ((0,), 2, False)]
