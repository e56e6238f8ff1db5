"""Builders of small data sets with classes or attributes. Pictures with one label look alike, so it can be learnt."""

from itertools import product

import numpy as np
from layouts import jpeg, put
from scipy.io import savemat

NAMES = ("bus", "car", "van")


def class_folders(root, names=NAMES, views=range(10)):
    for name, view in product(names, views):
        put(root / name / f"{view}.jpg", jpeg(sum(name.lower().encode()), view=view))
    return root


def table(root, views=10):
    """The three classes as a type, a colour that every third picture lacks, and a yes or no."""
    class_folders(root, views=range(views))
    rows = [
        f"{name}/{view}.jpg,{name},{colour * bool(view % 3)},{rack}"
        for name, colour, rack in zip(NAMES, ("red", "white", "white"), ("no", "no", "yes"), strict=True)
        for view in range(views)
    ]
    put(root / "labels.csv", ["file,type,colour,roof rack", *rows])
    return root / "labels.csv"


def stanford(root, train=(3, 1, 2) * 5, test=(2, 3)):
    """Classes count from 1. Both parts use the same file names, as the real ones do."""
    (root / "devkit").mkdir(parents=True)
    savemat(root / "devkit/cars_meta.mat", {"class_names": np.array([["Audi A5", "BMW M3", "Ram C/V"]], object)})
    fields = [(name, object) for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    files = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for (part, file), classes in zip(files.items(), (train, test), strict=True):
        items = [(1, 1, 30, 30, np.uint8(label), f"{number:05}.jpg") for number, label in enumerate(classes, 1)]
        for *_, label, name in items:
            put(root / f"cars_{part}" / name, jpeg(label))
        if items:
            savemat(root / file, {"annotations": np.array([items], fields)}, do_compression=True)
    return root


def compcars(root):
    """Models 1 and 4 have one name, and model 3 has none."""
    for part in ("train", "test"):
        names = [f"{make}/{model}/2014/{part}.jpg" for make, model in ((2, 10), (1, 1), (1, 3), (1, 4))]
        put(root / f"train_test_split/classification/{part}.txt", names)
        for name in names:
            put(root / "image" / name, jpeg(1))
    makes, models = np.array([["Audi"], ["BMW"]], object), np.empty((10, 1), object)
    models.fill(np.empty((0, 0)))
    models[[0, 3, 9], 0] = "Audi A3", "Audi A3", "X5"
    (root / "misc").mkdir()
    savemat(root / "misc/make_model_name.mat", {"make_names": makes, "model_names": models})
    return root


def veri_attributes(root, **parts):
    """Each part is a list of vehicle, colour and type numbers."""
    for part, rows in parts.items():
        items = []
        for number, (vehicle, colour, kind) in enumerate(rows):
            put(root / f"image_{part}" / (name := f"{vehicle:04}_c001_{number:08}_0.jpg"), jpeg(colour, view=number))
            items.append(f'<Item imageName="{name}" vehicleID="{vehicle:04}" colorID="{colour}" typeID="{kind}" />')
        lines = ['<?xml version="1.0" encoding="gb2312" ?>', "<TrainingImages><!-- 车辆 --><Items>", *items]
        put(root / f"{part}_label.xml", "\n".join([*lines, "</Items></TrainingImages>"]).encode("gb2312"))
    return root
