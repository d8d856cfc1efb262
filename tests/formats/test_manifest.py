import pytest

from tceem_avalanche import TceemError
from tceem_avalanche.formats.images.manifest import read_manifest

CLEAN = "path,label,split,x,y,radius\na/1.png,Live,train,3.5,4,5\nb/2.png,Spoof,test,,,\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace("3.5", "3,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "title": "My images, May\n\n" + CLEAN.replace("\n", "\n,,,,,\n"),
    "spelling": CLEAN.replace("path,label", "ImgPath,LABEL").replace("train", "Training"),
    "notes": CLEAN.replace("radius", "radius,notes").replace(
        ",5", ',5,"two\nlines,,,,,, 5"" wide"'
    ),
    "title and no header": "My images, May\ntrain,Live,a/1.png,3.5,4,5\ntest,Spoof,b/2.png\n",
    "comments": "# made in May\n" + CLEAN + "# b/3.png\n",
    "headerless": "train,Live,a/1.png,3.5,4,5\ntest,Spoof,b/2.png\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_alike(variant, tmp_path):
    (tmp_path / "m.csv").write_bytes(VARIANTS[variant].encode())
    assert [(r.path, r.label, r.split, r.iris) for r in read_manifest(tmp_path / "m.csv")] == [
        (tmp_path / "a/1.png", "Live", "train", (3.5, 4, 5)),
        (tmp_path / "b/2.png", "Spoof", "test", None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header"),
        (b"path,label\n", "lists no images"),
        (b"trian,Live,1.png\ntrain,Live,2.png", "row 1 has the split 'trian'"),
        (b"path\n1.png", "no label column"),
        (b"path,label\n1.png,", "row 2 has no label"),
        (b"path,label\na,b.png,cat", "row 2 has more than 2 cells"),
        (CLEAN.replace("test", "tset").encode(), "row 3 has the split 'tset'"),
        (CLEAN.replace("3.5", "left").encode(), "row 2 has the iris"),
        (b"path,label\n1.png,NA", "row 2 has the label 'NA', which marks a missing"),
        (b"path,label\n1.png,a\n2.png,#N/A", "row 3 has the label '#N/A'"),
        (b"path,label,domain\n1.png,a,x\n2.png,a,", "row 3 has no domain"),
        (b"path,label,phase\n1.png,a,train\n2.png,a,test\n3.png,a,tset", "row 4 has the split"),
        (b"path,label,set\n1.png,a,fit\n2.png,a,fit\n3.png,a,test", "row 2 has the split 'fit'"),
        (b"path,label,a,b\n1.png,a,train,test\n2.png,a,test,train", "both 'a' and 'b'"),
        (b'path,label,note\n1.png,a,"odd\n2.png,a,\n', "row 2 opens a double quote"),
        (b'path,label,note\n1.png,a,"odd\n2.png,a\n3.png,a,5"\n', "row 2 opens a double quote"),
        (b'path,note,label\n1.png,"odd,a\n2.png,"fine",a\n', "row 2 opens a double quote"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
    ],
)
def test_faults_are_named(content, message, tmp_path):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(TceemError, match=message):
        read_manifest(tmp_path / "m.csv")


def read(tmp_path, text, **options):
    (tmp_path / "m.csv").write_text(text)
    return read_manifest(tmp_path / "m.csv", **options)


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        *((name, "train test", "train test") for name in ("subset", "Phase", "type", "anything")),
        ("Usage", "Training PublicTest PrivateTest", "train test test"),
        ("fold", "training_set hold-out", "train test"),
        ("part", "train eval test", "train validation test"),
        ("subset", "test test", "test test"),
        ("is_train", "True False", "train test"),
        ("isTest", "0 1", "train test"),
        ("is_valid", "no no yes", ""),
        ("is_valid", "yes yes no", ""),
        ("phase", "solid liquid", ""),
        ("vehicle", "train bus", ""),
        ("group", "test control", ""),
        ("status", "valid valid", ""),
    ],
)
def test_the_split_is_known_by_its_values(header, cells, splits, tmp_path):
    rows = "".join(f"1.png,a,{cell}\n" for cell in cells.split())
    records = read(tmp_path, f"path,label,{header}\n{rows}")
    assert [record.split for record in records if record.split] == splits.split()
    assert not any(record.attack_type for record in records)


@pytest.mark.parametrize("header", ["patient_id", "Participant", "PersonID", "video_id", "user-id"])
def test_the_subject_goes_by_many_names(header, tmp_path):
    assert read(tmp_path, f"path,label,{header}\n1.png,a,7")[0].subject == "7"
    assert read(tmp_path, f"path,label,{header},subject\n1.png,a,7,NA")[0].subject == ""


def test_a_name_that_starts_like_a_comment_is_a_row(tmp_path):
    (tmp_path / "# 2.png").touch()
    records = read(tmp_path, "path\n#1.png\n# 2.png\n# a remark", labelled=False)
    assert [record.path.name for record in records] == ["#1.png", "# 2.png"]


@pytest.mark.parametrize(
    "names", [("caf\u00e9.png", "cafe\u0301.png"), ("e\u0301.png", "\u00e9.png")]
)
def test_a_path_is_found_in_either_unicode_form(names, tmp_path):
    (tmp_path / names[0]).touch()
    (tmp_path / "m.csv").write_bytes(f"path,label\n{names[1]},a\n".encode())
    assert read_manifest(tmp_path / "m.csv")[0].path.samefile(tmp_path / names[0])
