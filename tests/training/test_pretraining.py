"""Pre-training and the studies, from files to model folders."""

import csv
import json
import shutil

import layouts
import numpy as np
import pytest
import torch
from outlined import outlined
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

from roadsift import UsageError
from roadsift.datasets.tracks import TrackRow, write_tracks
from roadsift.datasets.unlabelled import read_unlabelled
from roadsift.models.contours import Bdcn
from roadsift.training.frozen import FrozenModel
from roadsift.training.pretraining import recipes, stored
from roadsift.training.pretraining import train as training
from roadsift.training.pretraining.crops import random_crop
from roadsift.training.pretraining.evaluate import evaluate
from roadsift.training.pretraining.objective import PretrainObjective
from roadsift.training.pretraining.probes import linear_guesses
from roadsift.training.pretraining.semantics import text_bank
from roadsift.training.pretraining.train import train
from roadsift.training.studies.sizes import folder_size, pretraining_sizes
from roadsift.training.studies.table import loss_rows


def pictures(folder, count=12, suffix="png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        blocks = np.random.default_rng([number, *folder.name.encode()]).integers(0, 256, (3, 4, 3), np.uint8)
        Image.fromarray(blocks).resize((48, 40), Image.BILINEAR).save(folder / f"{number}.{suffix}")
    return folder


@pytest.fixture
def taught(clip, tmp_path):
    """The debug recipe with every loss."""
    (texts := tmp_path / "texts.txt").write_text("\ufeffA red car\r\n\r\na white van\r\na bus\r\n")
    return recipes.debug().but(
        weights=vars(recipes.Weights()),
        semantics={"teacher": str(clip), "texts": str(texts)},
        crops=2,
        precision="float32",
    )


@pytest.fixture
def batches(monkeypatch):
    seen, forward = [], PretrainObjective.forward
    monkeypatch.setattr(
        PretrainObjective, "forward", lambda self, batch, moment: seen.append(batch) or forward(self, batch, moment)
    )
    return seen


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def test_stored_teacher_outputs_are_those_of_the_crop_and_asked_once(taught, batches, monkeypatch, tmp_path):
    asked, ask = [], FrozenModel.pictures
    monkeypatch.setattr(FrozenModel, "pictures", lambda self, pixels: asked.append((self, pixels)) or ask(self, pixels))
    monkeypatch.setattr(stored, "_LEAST_SHARD", 5)
    for seed in (0, 1):
        train([pictures(tmp_path / "data")], tmp_path / f"{seed}", taught.but(seed=seed), cache=tmp_path / "cache")
    assert (sum(len(pixels) for _, pixels in asked), len(batches)) == (12 * 2, 20)
    for batch in batches:
        torch.testing.assert_close(batch["taught"].float(), ask(asked[0][0], batch["pixels"]), atol=1e-3, rtol=0)


def test_a_live_teacher_sees_the_students_crop_and_no_crop_repeats(taught, batches, tmp_path):
    train([pictures(tmp_path / "data")], tmp_path / "model", taught.but(crops=0))
    assert all(torch.equal(batch["pixels"], batch["teacher_pixels"]) for batch in batches)
    assert len(torch.cat([batch["pixels"] for batch in batches]).unique(dim=0)) == 40


@pytest.mark.parametrize("printed", [False, True])
def test_an_interrupted_run_ends_with_the_same_weights(taught, printed, monkeypatch, tmp_path):
    data, recipe = pictures(tmp_path / "data"), taught.but(checkpoint_seconds=0, at_once=2)
    if printed:
        recipe = recipe.but(positions="learned", structure={"encoder": "shared"}, semantics={"temperature": 1})
        recipe = recipe.but(precision="float16")  # whose loss scale must be resumed too
    train([data], tmp_path / "whole", recipe)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        follow = PretrainObjective.after_step
        patch.setattr(PretrainObjective, "after_step", lambda self, now: (follow(self, now), 1 / (now.step - 6)))
        train([data], tmp_path / "broken", recipe)
    train([data], tmp_path / "broken", recipe)
    torch.testing.assert_close(weights_of(tmp_path / "broken"), weights_of(tmp_path / "whole"), atol=0, rtol=0)


def test_it_learns_on_real_crops_and_another_run_starts_from_it(data, tmp_path):
    root, errors = data / "two-cameras", []
    for steps in (1, 120):
        recipe = recipes.debug().but(batch=16, schedule={"most_steps": steps, "learning_rate": 1e-2})
        assert train([root], tmp_path / f"{steps}", recipe)["images"] == 360
        errors.append(evaluate(root, tmp_path / f"{steps}")["reconstruction"])
    assert errors[1] < 0.7 * errors[0]
    train([root], tmp_path / "more", recipes.debug().but(decoder={"depth": 3}), init=tmp_path / "120/model.safetensors")
    figures = evaluate(root, tmp_path / "more", match=root)
    assert figures["reconstruction"] == pytest.approx(errors[1], rel=0.1)
    assert figures["mAP"] > 0.05


def test_unreadable_pictures_are_skipped_and_counted(notes, tmp_path):
    data = pictures(tmp_path / "data")
    (data / "empty.jpg").touch(), (data / "3.png").write_text("no picture"), (data / "a.jpg").symlink_to("gone")
    result = train([data, data], tmp_path / "model", "debug", progress=notes)
    assert (result["images"], result["skipped"]) == (11, 3)
    assert "Skipping 3 of 14" in notes.said[0] and "3.png" in notes.said[0]


def test_a_row_deleted_from_exported_tracks_leaves_its_picture_out(tmp_path):
    jpegs = [file.read_bytes() for file in pictures(tmp_path / "views", 5, "jpg").iterdir()]
    write_tracks([TrackRow("a", "gate", "a.mp4", 0, 1, "red", "car", jpegs)], data := tmp_path / "tracks")
    (data / "tracks.csv").write_bytes(b"".join((data / "tracks.csv").read_bytes().splitlines(True)[:-1]))
    assert train([data], tmp_path / "model", "debug")["images"] == 4


def test_data_with_only_a_test_part_is_refused_for_training_and_for_a_probe(notes, tmp_path):
    data = pictures(tmp_path / "data/test/van").parents[1]
    with pytest.raises(UsageError, match="are for testing"):
        train([data], tmp_path / "model", "debug")
    train([data / "test"], tmp_path / "model", "debug")
    with pytest.raises(UsageError, match="pictures to train on"):
        evaluate(data, tmp_path / "model", probe=data)
    of_folder, of_recipe = folder_size(tmp_path / "model"), pretraining_sizes(recipes.debug(), notes)[0]
    assert of_folder | {"model": "MAE"} == of_recipe


def test_given_maps_get_their_pictures_crop_and_flip(batches, tmp_path):
    data = pictures(tmp_path / "data/north")
    (maps := data.parent / "maps/north").mkdir(parents=True)  # Among the pictures, yet not trained on.
    for file in data.iterdir():
        Image.open(file).getchannel(0).save(maps / f"{file.stem}.bmp")
    recipe = recipes.debug().but(structure={"contours": str(maps.parent)})
    train([data.parent], tmp_path / "model", recipe)
    assert all(torch.equal(batch["contours"], batch["pixels"][..., 0]) for batch in batches)
    (maps / "7.bmp").unlink()
    with pytest.raises(UsageError, match="north/7"):
        train([data.parent], tmp_path / "other", recipe)


def test_bdcn_draws_each_map_once(batches, monkeypatch, tmp_path):
    weights = Bdcn().state_dict()
    weights["fuse.weight"].zero_(), weights["fuse.bias"].fill_(np.log(4))
    torch.save(weights, tmp_path / "bdcn.pth")
    monkeypatch.setattr(stored, "_BDCN_SIDE", 32)
    recipe = recipes.debug().but(structure={"contours": str(tmp_path / "bdcn.pth")}, precision="float32")
    train([pictures(tmp_path / "data")], tmp_path / "model", recipe)
    assert len([*tmp_path.glob("model/cache/contours-*/0/*.png")]) == 12
    assert torch.cat([batch["contours"] for batch in batches]).unique().tolist() == [204]


def test_a_sentence_that_is_too_long_is_named(taught, tmp_path):
    (tmp_path / "texts.txt").write_text("a car\n" + "a very long lorry " * 20)
    with pytest.raises(UsageError, match="a very long lorry"):
        train([pictures(tmp_path / "data")], tmp_path / "model", taught)
    (tmp_path / "texts.txt").write_text("a car\na lorry")
    assert train([tmp_path / "data"], tmp_path / "model", taught)["images"] == 12


@pytest.mark.parametrize("content, fault", [(b"a bus\na Citro\xebn", "line 2"), (b"a bus\n a  bus", "two sentences")])
def test_a_text_bank_that_would_teach_wrongly_is_refused(content, fault, tmp_path):
    (tmp_path / "texts.txt").write_bytes(content)
    with pytest.raises(UsageError, match=fault):
        text_bank(str(tmp_path / "texts.txt"))


def test_the_parts_of_autobot1m_are_read_without_their_test_pictures(tmp_path):
    wild, cars = tmp_path / "VERI-Wild", tmp_path / "CompCars/data"
    for folder in (wild / "images/00001", wild / "images/00002", cars / "image/1/2/2014", cars / "part/1/2/2014/1"):
        pictures(folder, 2, "jpg")
    pictures(tmp_path / "own/Test", 1), pictures(tmp_path / "own/testimony", 1)
    (cars / "train_test_split/classification").mkdir(parents=True), (wild / "train_test_split").mkdir()
    (cars / "train_test_split/classification/test.txt").write_text("1/2/2014/1.jpg\n")
    (wild / "train_test_split/test_3000.txt").write_text("00002/0\r\n")
    (wild / "train_test_split/test_3000_query.txt").write_text("00002\\1.jpg")
    kept, tested = ([part.path(row) for row in range(len(part))] for part in read_unlabelled(tmp_path))
    assert [f"{path.parent.name}/{path.stem}" for path in kept] == ["2014/0", "00001/0", "00001/1", "testimony/0"]
    assert len(tested) == 4


def test_crops_cover_the_stated_areas_and_aspects():
    corners = np.array([random_crop(np.zeros((90, 120)), 0.2, seed).corners for seed in range(500)])
    height, width = (corners[:, 2:] - corners[:, :2]).T
    assert corners.min() >= 0 and corners.max() <= 1
    assert 0.2 <= (height * width).min() < 0.22 and (height * width).max() > 0.85
    assert np.abs(np.log(width * 120 / height / 90)).max() <= np.log(4 / 3)
    assert random_crop(np.zeros((1, 500)), 0.2, 0).of(np.zeros((1, 500, 3), np.uint8), 8).shape == (8, 8, 3)


def test_the_linear_probe_is_logistic_regression():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=400)
    features = (np.eye(3, 20)[labels] + random.normal(size=(400, 20))).astype(np.float32) * 7 + 3
    scaled = (features - features[:100].mean(0)) / features[:100].std(0)
    expected = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled[:100], labels[:100]).predict(scaled[100:])
    assert (linear_guesses(features[:100], labels[:100], features[100:]) == expected).mean() > 0.99


@pytest.fixture
def classes(tmp_path):
    for name in ("van", "bus"):
        pictures(tmp_path / "classes" / name, 10)
    return tmp_path / "classes"


def test_a_study_ends_in_a_table_and_a_rerun_trains_nothing(run, classes, batches, tmp_path):
    veri, out = layouts.veri(tmp_path / "veri"), tmp_path / "study"
    (recipe := tmp_path / "recipe.toml").write_text('base = "debug"')
    command = ["study", "masking", "--data", veri, "--out", out, "--recipe", recipe, "--ratio", 0.5, "--ratio", 0.85]
    command += ["--task", f"probe={classes}", "--task", f"match={veri}", "--task", f"classify={classes}", "--seeds", 2]
    status, output, errors = run(*command, "--json")
    assert (status, len(batches)) == (0, 40), errors
    runs, table = [*csv.DictReader((out / "table.csv").read_text().splitlines())], json.loads(output)
    assert [row["encoder"] for row in table] == ["mask ratio 0.5", "mask ratio 0.85"]
    assert table[1]["means"]["match mAP"] == pytest.approx(np.mean([float(one["match mAP"]) for one in runs[2:]]))
    assert not torch.equal(*(weights_of(out / f"encoders/mask-ratio-0.5-{seed}")["mask_token"] for seed in (0, 1)))
    tuned = json.loads(next(out.glob("tasks/*/classify/roadsift.json")).read_text())
    assert tuned["origin"]["recipe"]["encoder"] == "scratch-debug"
    status, output, _ = run(*command)
    assert (status, len(batches)) == (0, 40)
    assert f"{table[1]['means']['classify top1']:.3f} ±" in output


def test_the_loss_study_turns_off_what_each_row_says(run, clip, classes, monkeypatch, tmp_path):
    used, fit = [], training.fit
    monkeypatch.setattr(training, "fit", lambda *given: (used.append(given[1].weights), fit(*given)))
    weights = "weights = {feature = 2, similarity = 0.1, entropy = 0.1}"
    (tmp_path / "texts.txt").write_text("a car\na van")
    semantics = f"semantics = {{teacher = '{clip}', texts = '{tmp_path}/texts.txt'}}"
    (recipe := tmp_path / "recipe.toml").write_text(f'base = "debug"\n{weights}\n{semantics}')
    command = ["--data", classes, "--task", f"probe={classes}", "--recipe", recipe, "--out", tmp_path / "study"]
    status, output, _ = run("study", "losses", *command, "--json")
    assert (status, len(json.loads(output))) == (0, 7)
    on = ["".join(str(int(weight > 0)) for weight in vars(one).values()) for one in used]
    assert on == ["100000", "110000", "111000", "100011", "100111", "111111"]
    assert [row.name for row in loss_rows(recipes.debug())][-1] == "structural prior"


def test_every_task_is_fine_tuned_on_a_share_of_the_labels(run, classes, tmp_path):
    veri = layouts.veri(tmp_path / "veri", train=8)
    rows = "".join(f"{file.relative_to(classes)},{file.parent.name}\n" for file in classes.glob("*/*"))
    shutil.copytree(classes, tmp_path / "attributes")
    (tmp_path / "attributes/labels.csv").write_text("path,type\n" + rows)
    outlined(tmp_path / "coco/labels.json", tmp_path / "coco", 20)
    sets = {
        "attributes": tmp_path / "attributes",
        "reid": veri,
        "classify": classes,
        "parts": tmp_path / "coco",
    }
    tasks = [part for name, root in sets.items() for part in ("--task", f"{name}={root}")]
    command = ["study", "labels", "scratch-debug", *tasks, "--share", 0.5, "--recipe", "debug", "--json"]
    status, output, errors = run(*command, "--out", tmp_path / "study")
    assert status == 0, errors
    assert {name.split()[0] for name in json.loads(output)[0]["means"]} == {*sets}
    configs = [json.loads(file.read_text()) for file in tmp_path.glob("study/tasks/*/*/roadsift.json")]
    assert [config["origin"]["recipe"]["share"] for config in configs] == [0.5] * 4


@pytest.mark.parametrize("task, named", [("colours=.", "colours"), ("probe", "TASK="), ("parts=nowhere", "nowhere")])
def test_a_study_refuses_a_bad_task_before_it_trains(run, task, named, tmp_path):
    status, _, errors = run(
        "study", "losses", "--data", pictures(tmp_path / "data"), "--task", task, "--out", tmp_path / "o"
    )
    assert (status, named in errors, (tmp_path / "o").exists()) == (2, True, False)


@pytest.mark.parametrize(
    "study, named", [(["losses", "--data", "nowhere"], "nowhere"), (["labels", "scratch-debug"], "fine-tune")]
)
def test_a_study_that_cannot_end_well_does_not_start(run, classes, study, named, tmp_path):
    status, _, errors = run("study", *study, "--task", f"probe={classes}", "--recipe", "debug", "--out", tmp_path / "o")
    assert (status, named in errors, (tmp_path / "o").exists()) == (2, True, False)
