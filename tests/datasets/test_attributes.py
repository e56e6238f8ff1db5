import labelled
import layouts
import numpy as np
import pytest
from layouts import put

from roadsift import UsageError
from roadsift.datasets.attributes import read_attributes

CLEAN = "file,split,colour,roof rack\ncar/0.jpg,train,red,yes\ncar/1.jpg,train,,no\ncar/2.jpg,test,dark blue,\n"


def read(root, text):
    put(
        labelled.class_folders(root, ["car"], range(3)) / "labels.csv", text.encode() if isinstance(text, str) else text
    )
    return read_attributes(root)


def present(data, part):
    return [[name for name, label in zip(data.names, row, strict=True) if label == 1] for row in part.labels]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").upper().replace("CAR/", "car\\"),
        "Photo labels\n\n" + CLEAN.replace(",", "\t").replace("file", "Image path") + "\t\t\t\n",
        CLEAN.replace(",", " , ").replace("yes", "1.0").replace("no", "0.0").replace(".jpg", ""),
        "".join(f"{number or ''},{line},\n" for number, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace(",,", ",N/A,").replace("dark blue", '"Dark\nblue"').replace("train", ""),
        CLEAN + CLEAN,
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    data = read(tmp_path, text)
    assert data.names == ["colour=dark blue", "colour=red", "roof rack"] and not data.held_out
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([[0, 1, 1], [-1, -1, 0]], [[1, 0, -1]])
    assert data.test.path(0) == tmp_path / "car/2.jpg"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "needs a header"),
        (CLEAN.replace("car/1", "car/7"), "line 3: the image 'car/7.jpg' is not in"),
        (CLEAN.replace("test", "later"), "line 4: the split must be"),
        (CLEAN + "car/0.jpg,train,green,yes", "line 5: 'car/0.jpg' has other labels"),
        (CLEAN.replace("red", "red, dark"), "line 2: more cells than columns"),
        (CLEAN.replace("yes", '"yes'), "line 2: a cell never ends"),
        (CLEAN.replace("roof rack", "Colour"), "two columns are named 'colour'"),
        (CLEAN.replace("red", "grün").encode("cp1252"), "line 2: this is not UTF-8"),
        ("file,colour\n", "has no labels"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_of_several_tables_one_must_be_named(tmp_path):
    file = labelled.table(tmp_path)
    put(tmp_path / "other.csv", ["a,b"])
    with pytest.raises(UsageError, match=r"labels\.csv, other\.csv"):
        read_attributes(tmp_path)
    data = read_attributes(file)
    assert data.held_out and (len(data.train), len(data.test)) == (24, 6)


def test_a_column_of_remarks_is_left_out(tmp_path):
    header, *rows = (file := labelled.table(tmp_path)).read_text().splitlines()
    put(file, [f"{header},remark", *(f"{row},seen at {number}" for number, row in enumerate(rows))])
    data = read_attributes(file)
    assert len(data.names) == 6 and "'remark' is left out" in data.notes[0]


def test_exported_tracks_give_colour_and_type_and_are_held_out_whole(tmp_path):
    data = read_attributes(layouts.exported(tmp_path, identities=5, views=3))
    train, test = ({part.path(row).parent for row in range(len(part))} for part in (data.train, data.test))
    assert data.names == ["colour=white", "type=car"] and (len(train), len(test), len(train | test)) == (8, 2, 10)


def test_veri_names_its_colours_and_types(tmp_path):
    data = read_attributes(labelled.veri_attributes(tmp_path, train=[(1, 1, 4), (41, 10, 0)], test=[(2, 4, 9)]))
    assert present(data, data.train) == [["colour=yellow", "type=hatchback"], ["colour=black", "type=suv"]]
    assert present(data, data.test) == [["colour=gray", "type=estate"]] and np.all(data.train.labels >= 0)
    with pytest.raises(UsageError, match="line 3: expected a colorID"):
        read_attributes(labelled.veri_attributes(tmp_path, train=[(5, 1, 0)]))


def test_a_stray_full_stop_makes_no_other_value(tmp_path):
    file = labelled.table(tmp_path)
    names = read_attributes(file).names
    file.write_text(file.read_text().replace(",red,", ",red.,", 1).replace(",yes", ",yes."))
    assert read_attributes(file).names == names
