import shutil

import labelled
import numpy as np
import pytest
from layouts import jpeg, put

from roadsift import UsageError
from roadsift.datasets.classes import read_classes


def listed(data, part):
    return [(part.path(row).relative_to(data.root).as_posix(), data.names[n]) for row, n in enumerate(part.labels)]


def test_stanford_cars_count_classes_from_one(tmp_path):
    data = read_classes(labelled.stanford(tmp_path / "unpacked").parent)
    assert listed(data, data.train)[:2] == [("cars_train/00001.jpg", "Ram C/V"), ("cars_train/00002.jpg", "Audi A5")]
    assert listed(data, data.test) == [("cars_test/00001.jpg", "BMW M3"), ("cars_test/00002.jpg", "Ram C/V")]
    assert len(data.train) == 15 and not data.held_out


def test_stanford_cars_without_test_labels_hold_out_each_class(tmp_path):
    data = read_classes(labelled.stanford(tmp_path, test=()))
    assert data.held_out and sorted(data.test.labels) == [0, 1, 2] and len(data.train) == 12
    assert "cars_test_annos_withlabels.mat" in data.notes[0]


def test_faults_in_stanford_cars_are_named(tmp_path):
    with pytest.raises(UsageError, match="class from 1 to 3"):
        read_classes(labelled.stanford(tmp_path, train=(1, 4)))
    for content in (b"", b"a web page" * 50, (tmp_path / "devkit/cars_meta.mat").read_bytes()[:200]):
        put(tmp_path / "devkit/cars_meta.mat", content)
        with pytest.raises(UsageError, match=r"cars_meta\.mat is not a MATLAB file"):
            read_classes(tmp_path)


def test_compcars_has_sparse_numbers_and_repeated_names(tmp_path):
    data = read_classes(labelled.compcars(tmp_path / "data").parent)
    assert data.names == ["Audi A3 1/1", "1/3", "Audi A3 1/4", "BMW X5"]
    assert listed(data, data.test)[0] == ("image/2/10/2014/test.jpg", "BMW X5")
    assert all(name.endswith("train.jpg") for name, _ in listed(data, data.train))


@pytest.mark.parametrize(("parts", "scored"), [(["Train", "val"], "val"), (["train", "valid", "Test"], "Test")])
def test_the_test_folder_or_else_the_validation_folder_is_scored(tmp_path, parts, scored):
    for part in parts:
        labelled.class_folders(tmp_path / part, ["VAN"] if part == scored else labelled.NAMES, range(1))
    data = read_classes(tmp_path)
    assert data.names == ["bus", "car", "van"] and len(data.train) == 3
    assert listed(data, data.test) == [(f"{scored}/VAN/0.jpg", "van")]


def test_a_train_is_a_vehicle_too(tmp_path):
    put(labelled.class_folders(tmp_path, ["bus", "train"]) / "loose.jpg", jpeg(1))
    data = read_classes(tmp_path)
    assert data.names == ["bus", "train"] and "1 pictures" in data.notes[0]


def test_the_held_out_part_is_stratified_and_survives_a_move(tmp_path):
    labelled.class_folders(labelled.class_folders(tmp_path / "here", views=range(20)), ["tram"], range(2))
    here, there = read_classes(tmp_path / "here"), read_classes(shutil.copytree(tmp_path / "here", tmp_path / "there"))
    assert [np.bincount(part.labels).tolist() for part in (here.train, here.test)] == [[16, 16, 2, 16], [4, 4, 0, 4]]
    assert listed(here, here.test) == listed(there, there.test)
    assert not set(here.train.paths) & set(here.test.paths)


def test_pictures_in_no_folder_are_no_classes(tmp_path):
    put(tmp_path / "a.jpg", jpeg(1))
    with pytest.raises(UsageError, match="a folder for each class"):
        read_classes(tmp_path)
