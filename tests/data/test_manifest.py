import pytest

from tceem_avalanche import TceemError
from tceem_avalanche.data.manifest import read_manifest

CLEAN = "path,label,split,x,y,radius\na/1.png,Live,train,3.5,4,5\nb/2.png,Spoof,test,,,\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace("3.5", "3,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "title": "My images, May\n\n" + CLEAN.replace("\n", "\n,,,,,\n"),
    "spelling": CLEAN.replace("path,label", "ImgPath,LABEL").replace("train", "Training"),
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
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_are_named(content, message, tmp_path):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(TceemError, match=message):
        read_manifest(tmp_path / "m.csv")
