import pytest

from spkid_torch.audio.clips import Clip
from spkid_torch.corpora import manifest
from spkid_torch.errors import CorpusError

CLEAN = "path,speaker,session,split,start,end\nx/a.wav,007,one,train,0.5,61.25\nb.wav,NA,,test,,\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return manifest.read(str(tmp_path / "list.csv"))

    return read


SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("61.25", "61,250"),
    "clock times": CLEAN.replace("61.25", "0:01:01.25").replace("0.5", "00:00.5"),
    "spaces": CLEAN.replace(",", " , ").replace("NA", "NA\xa0"),
    "header case": CLEAN.replace("path", "PATH").replace("start", "Start time (s)"),
    "split case": CLEAN.replace("train", "Train"),
    "title and blank rows": "sep=,\nMy clips\n,,\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "extra columns": "".join(f'"a,\nb",{line},,\n' for line in CLEAN.split()).replace(
        '"a,\nb"', "note", 1
    ),
    "short rows": CLEAN.replace("test,,", "test"),
    "repeated header": CLEAN + CLEAN.split()[0],
    "backslashes": CLEAN.replace("x/", ".\\x\\"),
}


@pytest.mark.parametrize("form", SAVED)
def test_lists_as_people_save_them(tmp_path, read, form):
    assert read(SAVED[form]) == [
        Clip(tmp_path / "x/a.wav", "007", "one", "train", 0.5, 61.25),
        Clip(tmp_path / "b.wav", "NA", None, "test"),
    ]


def test_names_stay_text_in_one_spelling(read):
    clips = read('speaker,path\n007,a\n7,b\nZoe\u0301,c\nZo\xe9,d\n"Doe, J",e\n')
    assert [clip.speaker for clip in clips] == ["007", "7", "Zoé", "Zoé", "Doe, J"]


def test_paths_may_be_absolute_or_spelt_as_on_macos(tmp_path, read):
    (tmp_path / "e\u0301.wav").touch()
    clips = read(f"path,speaker\n\xe9.wav,a\n{tmp_path.parent}/b.wav,b\n")
    assert clips[0].path.exists()
    assert clips[1].path == tmp_path.parent / "b.wav"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("file,name\na.wav,ann\n", "columns path and speaker"),
        ("path,speaker\n", "no clips"),
        ("path,speaker,Speaker\na,b,c\n", "two columns named speaker"),
        ("path,speaker\na.wav,ann\n\nb.wav,\n", "line 4: has no speaker"),
        ("path,speaker\na.wav,Doe, J\n", "line 2: has more cells"),
        ('path,speaker\na.wav,"ann\nb.wav,bob\n', "line 2.*quote"),
        ('path,speaker\na.wav,"ann\nb.wav,bob"\n', "line 2.*quote"),
        ("path,speaker,split\na.wav,ann,dev\n", "line 2: the split is 'dev'"),
        ("path,speaker,start\na.wav,ann,nan\n", "'nan' is not a time"),
        ("path,speaker,start\na.wav,ann,-1\n", "'-1' is not a time"),
        ('path,speaker,start\na.wav,ann,"1,300.5"\n', "'1,300.5' is not a time"),
        ("path,speaker\na.wav,\x1b[32mann\n", "line 2: .* has a control code"),
        ("path,speaker,start,end\na.wav,ann,2,1\n", "not after the start"),
        ('path,speaker,start\na.wav,ann,"1,234"\n', "fraction or thousands"),
        ("path;speaker;start;end\na.wav;ann;0,5;1.234\n", "fraction or thousands"),
    ],
)
def test_mistakes_are_located(read, text, message):
    with pytest.raises(CorpusError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("row", ["a.wav,Zoé", "é.wav,ann"])
def test_other_encodings_are_refused_not_misread(read, encoding, row):
    with pytest.raises(CorpusError, match="CSV UTF-8"):
        read(f"path,speaker\n{row}\n", encoding)


def test_a_missing_list(tmp_path):
    with pytest.raises(CorpusError, match=r"none\.csv: cannot be read"):
        manifest.read(tmp_path / "none.csv")
