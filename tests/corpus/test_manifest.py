import json
from pathlib import Path

import pytest

from tests.support.audio import make_wav
from timbre.corpus import CorpusEntry, FileSource, read_corpus
from timbre.errors import InvalidCorpus

TABLE = "path,speaker,session,gender,role\naudio/a 1.wav,Zoë,007,f,enrol\naudio/b.wav,Bob,,m,probe\n"


@pytest.fixture
def write_manifest(tmp_path, create_files):
    create_files("audio/a 1.wav", "audio/b.wav")

    def write_manifest(content):
        (tmp_path / "list.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "list.txt"

    return write_manifest


def convert_to_json_lines(table):
    header, *rows = (line.split(",") for line in table.splitlines())
    return "\n".join(json.dumps({key: value or None for key, value in zip(header, row, strict=True)}) for row in rows)


MANIFEST_VARIANTS = {
    "csv": TABLE,
    "tsv": TABLE.replace(",", "\t"),
    "semicolons": TABLE.replace(",", ";"),
    "json lines": convert_to_json_lines(TABLE),
    "bom": TABLE.encode("utf-8-sig"),
    "utf-16": TABLE.replace(",", "\t").encode("utf-16"),
    "windows-1252": TABLE.encode("cp1252"),
    "decomposed accents": TABLE.replace("ë", "e\u0308"),
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "heading aliases": TABLE.replace("path,speaker,session,gender", "File Name,SPEAKER_ID,Session,Sex"),
    "value aliases": TABLE.replace("f,enrol", "Female,Enroll").replace(",,m", ",N/A,M"),
    "empty rows": "\n" + TABLE.replace("\n", "\n\n,,,,\n  \n"),
    "title": "sep=,\nPath\nVoices; March, by speaker\n\n" + TABLE,
    "comments": "# made by hand\n" + TABLE + "# two rows\n",
    "spaces": TABLE.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in TABLE.splitlines()),
    "more columns": TABLE.replace("role\n", "role,notes\n").replace("enrol\n", 'enrol,"one,\ntwo"\n'),
    "trailing separators": TABLE.replace("\n", ",,\n"),
    "windows paths": TABLE.replace("/", "\\"),
    "concatenated": TABLE + TABLE,
    "concatenated with bom": 2 * TABLE.encode("utf-8-sig"),
    "quoted tsv": TABLE.replace(",", "\t").replace("Zoë", '"Zoë"'),
}


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_read_corpus_parses_manifest_variants_identically(write_manifest, tmp_path, variant):
    assert read_corpus(write_manifest(MANIFEST_VARIANTS[variant]), require_speakers=True) == [
        CorpusEntry(FileSource(tmp_path / "audio/a 1.wav"), "audio/a 1.wav", "Zoë", "007", "f", "enroll"),
        CorpusEntry(FileSource(tmp_path / "audio/b.wav"), "audio/b.wav", "Bob", "", "m", "probe"),
    ]


@pytest.mark.parametrize("speaker_id", ["范互醋产范互", "Нану", "Ã©", "👩\u200d🔧 ✅"])
def test_read_corpus_prefers_utf8_to_other_encodings(write_manifest, speaker_id):
    assert read_corpus(write_manifest(TABLE.replace("Zoë", speaker_id)))[0].speaker_id == speaker_id


@pytest.mark.parametrize("speaker_id", ["Ann\xa0Lee", "Ann  Lee", "Ann Lee\u200b"])
def test_read_corpus_normalizes_whitespace_in_speaker_ids(write_manifest, speaker_id):
    assert read_corpus(write_manifest(TABLE.replace("Zoë", speaker_id)))[0].speaker_id == "Ann Lee"


def test_read_corpus_resolves_absolute_windows_path_by_suffix(write_manifest, tmp_path):
    (entry,) = read_corpus(write_manifest("path\nC:\\Users\\me\\audio\\b.wav\n"))
    assert entry.path == tmp_path / "audio/b.wav"


def test_read_corpus_resolves_paths_against_working_directory(write_manifest, create_files, tmp_path, monkeypatch):
    create_files("other/c.wav")
    monkeypatch.chdir(tmp_path / "other")
    (entry,) = read_corpus(write_manifest("path\nc.wav\n"))
    assert entry.path == Path("c.wav")
    assert entry.make_path_absolute().path == tmp_path / "other/c.wav"


@pytest.mark.parametrize(
    ("manifest_path", "listed_path", "audio_path"),
    [
        ("validated.tsv", "a.mp3", "clips/a.mp3"),
        ("metadata.tsv", "a.wav", "wavs/a.wav"),
        ("lists/train.tsv", "speech/a.wav", "speech/a.wav"),
    ],
)
def test_read_corpus_searches_conventional_directories(tmp_path, create_files, manifest_path, listed_path, audio_path):
    create_files(manifest_path, audio_path)
    (tmp_path / manifest_path).write_text(f"client_id\tpath\nann\t{listed_path}\n")
    assert read_corpus(tmp_path / manifest_path) == [CorpusEntry(FileSource(tmp_path / audio_path), listed_path, "ann")]


def test_read_corpus_accepts_path_list_unless_speakers_are_required(write_manifest):
    path = write_manifest("audio/a 1.wav\n\naudio/b.wav\n")
    assert [entry.id for entry in read_corpus(path)] == ["audio/a 1.wav", "audio/b.wav"]
    with pytest.raises(InvalidCorpus, match="'speaker'"):
        read_corpus(path, require_speakers=True)


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize("sentences", [('"Hello', "Bye"), ("Hello", '"Bye'), ('"Hello', 'bye"'), ('"Hi" I said', "")])
def test_read_corpus_treats_quotes_in_transcripts_as_literal(write_manifest, delimiter, sentences):
    rows = [
        ("path", "sentence", "speaker"),
        ("audio/a 1.wav", sentences[0], "ann"),
        ("audio/b.wav", sentences[1], "bob"),
    ]
    entries = read_corpus(write_manifest("\n".join(map(delimiter.join, rows))))
    assert [entry.speaker_id for entry in entries] == ["ann", "bob"]


def test_load_waveform_decodes_only_the_segment(write_manifest, tmp_path):
    (tmp_path / "call.wav").write_bytes(make_wav("john"))
    entries = read_corpus(write_manifest("path;channel;start;end\ncall.wav;;0;1,5\ncall.wav;0;2.25;5\n"))
    assert [entry.id for entry in entries] == ["call.wav#t=0,1.5", "call.wav#channel=0#t=2.25,5"]
    assert [len(entry.load_waveform().channels[0]) for entry in entries] == [24_000, 44_000]


@pytest.mark.parametrize(
    ("headings", "cells", "expected_segment"),
    [
        ("offset,duration", "3,2.5", (3, 5.5)),
        ("offset,duration", "0,2.5", (0, 2.5)),
        ("start,duration", "3,2.5", (3, 5.5)),
        ("start,end,duration", "3,5.5,60", (3, 5.5)),
        ("begin,stop", "3,5.5", (3, 5.5)),
        ("onset,offset", "3,5.5", (3, 5.5)),
        ("start_sec,End (s)", "3,5.5", (3, 5.5)),
        ("start_ms,end_ms", "3000,5500", (3, 5.5)),
        ("Start (ms),Duration (ms)", "3000,2500", (3, 5.5)),
        ("duration", "2.5", (None, None)),
        ("duration,start,stop", "3,0,48000", (0, None)),
    ],
)
def test_read_corpus_converts_segment_columns_to_seconds(write_manifest, headings, cells, expected_segment):
    (entry,) = read_corpus(write_manifest(f"path,{headings}\naudio/b.wav,{cells}\n"))
    assert (entry.start, entry.end) == expected_segment


def test_read_corpus_parses_nemo_manifest(write_manifest):
    rows = [{"audio_filepath": "audio/b.wav", "offset": 3 * n, "duration": 3.0, "label": f"s{n}"} for n in range(2)]
    entries = read_corpus(write_manifest("\n".join(map(json.dumps, rows))), require_speakers=True)
    assert [(entry.speaker_id, entry.start, entry.end) for entry in entries] == [("s0", 0, 3), ("s1", 3, 6)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no recordings"),
        ("path,speaker\n", "no recordings"),
        (b"PK\3\4\0\0\0", "not a text file"),
        ("name,who\nb.wav,Bob\n", "line 1: expected a header"),
        ("\npath,who\naudio/b.wav,Bob\n", "line 2: there is no 'speaker' column"),
        ("path,label\naudio/b.wav,angry\n", "line 1: there is no 'speaker' column"),
        ("path,speaker,Speaker\n", "line 1: two columns"),
        (TABLE + "\naudio/c.wav,,,,\n", "line 5: audio/c.wav has no speaker"),
        (TABLE + ",Eve,,,\n", "line 4: the path is empty"),
        (TABLE + "audio/c.wav,Smith, Jo,1,f,probe\n", "line 4: 6 cells"),
        (TABLE + "audio/b.wav,Eve,,,\n", "line 4: .* 'Bob' on line 3"),
        (TABLE + "./audio/b.wav,Eve,,,\n", "line 4: .* 'Bob' on line 3"),
        (TABLE + "audio/c.wav,bob,,,\n", "line 4: speaker 'bob' .* 'Bob' on line 3"),
        (TABLE + "audio/c.wav,Bob,,,prove\n", "line 4: the role"),
        ('[\n{"path": "audio/b.wav"}\n]', "line 1: .*JSON Lines"),
        ('{"path": "a\\u0000.wav", "speaker": "Bob"}', "line 1: 'path' must be"),
        (TABLE.replace("Zoë", '"Zoë'), "line 2: a quotation mark"),
        (TABLE.replace("Zoë", '"Zoë').replace(",", "\t"), "line 2: a quotation mark"),
        (TABLE.replace("Bob", '"Bob').rstrip(), "line 3: a quotation mark"),
        ('path,speaker,text\naudio/b.wav,Bob,"Hi\naudio/c.wav,Eve,bye"\n', "line 2: a quotation mark"),
        ("path,speaker,start\naudio/b.wav,Bob,soon\n", "line 2: start must be"),
        ("path;speaker;start\naudio/b.wav;Bob;1,250\n", "line 2: the comma"),
        ("path,speaker,start,end\naudio/b.wav,Bob,3,2\n", "line 2: end"),
        ("wav,spk_id,start,stop\naudio/b.wav,Bob,0,48000\naudio/b.wav,Bob,48000,96000\n", "line 3: .* count samples"),
        ("path,speaker,start,end\naudio/b.wav,Bob,1500,4500\n", "line 2: .* milliseconds"),
        ("path,speaker,start_sample,end_sample\naudio/b.wav,Bob,16000,48000\n", "line 2: .* in samples"),
        ("path,speaker,channel\naudio/b.wav,Bob,left\n", "line 2: channel"),
        (convert_to_json_lines(TABLE) + '\n{"path": ', "line 3: .*JSON"),
        ("path,speaker\nmissing.wav,Bob\n", "resolves to .*missing.wav"),
    ],
)
def test_manifest_error_names_file_and_line(write_manifest, content, message):
    with pytest.raises(InvalidCorpus, match=rf"list\.txt.*{message}"):
        read_corpus(write_manifest(content), require_speakers=True)


def test_read_corpus_finds_manifest_inside_wrapper_directory(tmp_path, create_files):
    create_files("corpus/audio/a 1.wav")
    (tmp_path / "corpus/manifest.csv").write_text(TABLE, "utf-8")
    assert [entry.speaker_id for entry in read_corpus(tmp_path)] == ["Zoë", "Bob"]


def test_read_corpus_accepts_unrelated_role_column(write_manifest):
    assert len(read_corpus(write_manifest("path,role\naudio/a 1.wav,agent\naudio/b.wav,caller\n"))) == 2


def test_read_corpus_keeps_speaker_id_that_resembles_null(write_manifest):
    (entry,) = read_corpus(write_manifest("path,speaker,session\naudio/b.wav,Nan,NaN\n"))
    assert (entry.speaker_id, entry.session_id) == ("Nan", "")
