import csv
import io
import shutil
import subprocess
import sys

import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms import functional as transforms
from toys import run_tceem, write_images

from tceem_avalanche import ExpertEnsemble, TceemError

SMALL = "--expert", "mlp:hidden=8", "--epochs", 15


@pytest.fixture
def data(tmp_path):
    write_images(tmp_path / "a", ["cat", "dog"])
    write_images(tmp_path / "b", ["=bee", "Dog"], domain=1)
    write_images(tmp_path / "c", ["cat", "emu"], domain=2)
    return tmp_path


@pytest.fixture
def model(data, cli):
    cli("learn", data / "model", data / "a", *SMALL)
    return data / "model"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_learn_add_classes_predict_and_inspect(cli, data, model):
    shutil.rmtree(data / "a")
    cli("learn", model, data / "b", *SMALL)
    write_images(data / "new/a", ["cat", "dog"], 2, seed=1)
    write_images(data / "new/b", ["=bee", "dog"], 2, domain=1, seed=1)
    found = [
        (row["domain"], row["label"]) for row in rows(cli("predict", model, data / "new").stdout)
    ]
    assert found[::2] == found[1::2] == [("a", "cat"), ("a", "dog"), ("b", "'=bee"), ("b", "dog")]
    assert {
        r["domain"] for r in rows(cli("predict", model, data / "new", "--domains", "b").stdout)
    } == {"b"}
    strangers = cli("predict", model, data / "c", "--min-familiarity", 0.01).stdout
    assert {row["abstained"] for row in rows(strangers)} == {"true"}
    summary = cli("inspect", model).stdout
    assert "=bee, cat, dog" in summary and "no samples" in summary


def test_predict_goes_on_after_a_bad_image_and_needs_no_avalanche(data, model):
    (data / "broken.png").write_text("x")
    (data / "list.csv").write_text("path\na/cat/0.png\nbroken.png\ngone.png\na/dog/0.png\n")
    done = run_tceem(
        "predict", model, data / "list.csv", "--out", data / "out.csv", PYTHONPROFILEIMPORTTIME="1"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported and "avalanche" not in imported
    found = [(row["label"], bool(row["error"])) for row in rows((data / "out.csv").read_text())]
    assert found == [("cat", False), ("", True), ("", True), ("dog", False)]


def test_replacing_a_domain_equals_learning_the_new_images_at_first(cli, data, model):
    before = model.read_bytes()
    (data / "b/Dog/broken.png").write_text("x")
    with pytest.raises(TceemError, match="cannot be read"):
        cli("learn", model, data / "b", "--domain", "a", "--replace", *SMALL)
    assert model.read_bytes() == before
    said = [
        cli("learn", path, data / "c", "--domain", "a", "--replace", *SMALL).stdout
        for path in (model, data / "fresh")
    ]
    assert ["Created a new model" in text for text in said] == [False, True]
    assert (
        cli("predict", model, data / "a").stdout
        == cli("predict", data / "fresh", data / "a").stdout
    )


@pytest.mark.usefixtures("brief_merges")
def test_replacing_keeps_the_image_size_and_spares_merged_domains(cli, data):
    cli("learn", model := data / "model", data / "a", "--size", 12, *SMALL)
    cli("learn", model, data / "a", "--replace", *SMALL)
    assert ExpertEnsemble.load(model).input_shape == (3, 12, 12)
    cli("learn", model, data / "b", *SMALL)
    cli("merge", model, "a", "b", "--name", "a")
    with pytest.raises(TceemError, match="would lose its other parts"):
        cli("learn", model, data / "a", "--replace", *SMALL)


def test_a_train_folder_is_named_after_the_one_above(cli, tmp_path):
    cli("learn", tmp_path / "model", write_images(tmp_path / "zoo/Train"), *SMALL)
    assert ExpertEnsemble.load(tmp_path / "model").task_names == ["zoo"]


def test_python_predicts_images_as_the_command_does(cli, data, model):
    file = data / "large.png"
    Image.open(data / "a/dog/0.png").convert("RGB").resize((90, 70)).save(file)
    (row,) = rows(cli("predict", model, file).stdout)
    ensemble = ExpertEnsemble.load(model)
    forms = [file, str(file), file.read_bytes(), Image.open(file)]
    for given in forms, *forms, io.BytesIO(file.read_bytes()):
        found = ensemble.predict(given)
        assert {ensemble.class_names[label] for label in found.labels} == {row["label"]}
        expected = pytest.approx(float(row["familiarity"]), rel=1e-2)
        assert all(value == expected for value in found.familiarity.tolist())
    with pytest.raises(TceemError, match=r"Cannot read .*gone\.png"):
        ensemble.predict([file, data / "gone.png"])


def test_forget_equals_never_learning_with_classes_of_its_own(cli, data, model):
    for path, names in (model, "bc"), (data / "never", "bc"):
        for name in names:
            cli("learn", path, data / name, *SMALL)
    cli("forget", model, "a")
    found, expected = (cli("predict", path, data / "a").stdout for path in (model, data / "never"))
    assert found.lower() == expected.lower()
    cli("forget", model, "b")
    assert ExpertEnsemble.load(model).class_names == ["cat", "emu"]
    with pytest.raises(TceemError, match="only domain"):
        cli("forget", model, "c")


@pytest.mark.usefixtures("brief_merges")
def test_skip_merge_cap_and_export(cli, data, model):
    again = write_images(data / "again", seed=1)
    assert "no expert was added" in cli("learn", model, again, "--skip-if-accuracy", 0.9).stdout
    cli("learn", model, data / "b", *SMALL)
    cli("merge", model, "a", "b", "--name", "both")
    cli("learn", model, data / "c", *SMALL, "--max-experts", 1)
    assert ExpertEnsemble.load(model).task_names == ["both+c"]
    assert {row["label"] for row in rows(cli("predict", model, again / "cat").stdout)} == {"cat"}
    cli("export", model)
    assert (data / "model.onnx").stat().st_size > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["learn", "a"], "domain 'a' already.*--replace"),
        (["learn", "b", "--selector", "lof"], "keeps its selector"),
        (["learn", "b", "--checkpoint", "model"], "Save the model's state_dict|does not fit"),
        (["predict", "a", "--out", "model"], "would overwrite"),
        (["learn", "."], "looks like domain/class/image"),
        (["merge", "a"], "at least two"),
        (["forget", "z"], "Choose from: a"),
    ],
)
def test_a_refused_command_leaves_the_model(words, message, cli, data, model, monkeypatch):
    monkeypatch.chdir(data)
    before = model.read_bytes()
    with pytest.raises(TceemError, match=message):
        cli(words[0], model, *words[1:])
    assert model.read_bytes() == before


def test_a_dnetpad_checkpoint_is_adopted_beside_another_architecture(cli, tmp_path):
    network = torchvision.models.densenet121(num_classes=2).eval()
    torch.save({"state_dict": network.state_dict(), "epoch": 3}, tmp_path / "D-NetPAD.pth")
    write_images(tmp_path / "iris", ["Spoof", "Live"], count=3, side=32)
    model = tmp_path / "model"
    cli(
        "learn",
        model,
        tmp_path / "iris",
        "--expert",
        "dnetpad:size=32",
        "--checkpoint",
        tmp_path / "D-NetPAD.pth",
    )
    save_file(
        {"1.weight": torch.ones(2, 1024), "1.bias": torch.zeros(2)}, tmp_path / "linear.safetensors"
    )
    other = write_images(tmp_path / "other", ["attack"], domain=1)
    cli(
        "learn",
        model,
        other,
        "--expert",
        "mlp:layers=0",
        "--checkpoint",
        tmp_path / "linear.safetensors",
    )
    ensemble = ExpertEnsemble.load(model)
    image = transforms.to_tensor(Image.open(tmp_path / "iris/Live/0.png"))[None]
    expected = network(transforms.normalize(image, 0.485, 0.229).repeat(1, 3, 1, 1))
    torch.testing.assert_close(ensemble.experts[0](image), expected)
    assert ensemble.class_names == ["bona fide", "attack"]
    assert [task.classes.tolist() for task in ensemble.tasks] == [[0, 1], [0, 1]]


def test_a_checkpoint_runs_no_code(cli, data):
    class Creates:
        def __reduce__(self):
            return open, (str(data / "created"), "w")

    torch.save({"state_dict": Creates()}, data / "bad.pth")
    with pytest.raises(TceemError, match="could run code"):
        cli("learn", data / "model", data / "a", "--checkpoint", data / "bad.pth")
    assert not (data / "created").exists()


# Forks `learn` again and again, and kills each child at a later one of its file operations.
KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from tceem_avalanche import ExpertEnsemble, learn

data = Path(sys.argv[1])
model, lesson = data / "victim", {"expert": "mlp:hidden=8", "epochs": 1}
learn(data / "warm-up", data / "b", **lesson)
for point in itertools.count():
    shutil.copy(data / "model", model)
    if os.fork() == 0:
        steps, write = itertools.count(), Path.write_bytes

        def step(event="", arguments=("victim",)):
            is_near = "victim" in str(arguments[:1]) or "Dog/9.png" in str(arguments[:1])
            if event in ("", "open", "os.rename", "os.remove") and is_near and next(steps) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        def write_in_two(path, content):
            write(path, content[: len(content) // 2])
            step()
            write(path, content)

        Path.write_bytes = write_in_two
        sys.addaudithook(step)
        learn(model, data / "b", **lesson)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print(status, len(ExpertEnsemble.load(model).tasks), flush=True)
    if status >= 0:
        break
"""


def test_a_killed_learn_leaves_the_old_model_or_the_new(data, model):
    done = subprocess.run(
        [sys.executable, "-c", KILLER, data], capture_output=True, text=True, check=True
    )
    *killed, last = done.stdout.splitlines()
    assert len(killed) > 6 and set(killed) == {"-9 1", "-9 2"} and last == "0 2"
    assert not list(data.glob(".*.part"))


def test_two_learners_at_once_both_count(data, model):
    from toys import tceem_command

    processes = [
        subprocess.Popen(tceem_command("learn", model, data / name, *SMALL)) for name in "bc"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(ExpertEnsemble.load(model).task_names) == ["a", "b", "c"]


def test_help_and_errors_are_plain():
    assert "torch" not in run_tceem("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    done = run_tceem("inspect", "nowhere")
    assert (done.returncode, done.stderr) == (
        1,
        "Error: There is no model at nowhere. Check the path.\n",
    )
