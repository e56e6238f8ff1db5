import csv
from itertools import combinations

import layouts
import numpy as np
import pytest

from roadsift.datasets.reid import read_reid
from roadsift.datasets.tracks import TrackRow, write_tracks
from roadsift.errors import UsageError


def track(name, start=0, end=1, source="/a.mp4", camera="gate", jpegs=(b"jpeg",)):
    return TrackRow(str(name), camera, source, start, end, "red", "car", jpegs)


def test_tracks_read_back_without_identities(tmp_path):
    rows = [track("a", jpegs=[b"1", b"2"]), track("none", jpegs=[]), track("b", camera='Süd, "1"')]
    assert write_tracks(iter(rows), tmp_path) == 2
    train = read_reid(tmp_path).train
    assert [train.path(row).read_bytes() for row in range(3)] == [b"1", b"2", b"jpeg"]
    assert train.path(1) == tmp_path / "images/a/1.jpg"
    assert (train.identities.tolist(), train.tracks.tolist(), train.cameras.tolist()) == (
        [-1] * 3,
        [0, 0, 1],
        [1, 1, 0],
    )


def test_together_is_every_overlap_in_one_source(tmp_path):
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 60, 150)
    spans = [(0, 0, 100), *zip(rng.integers(0, 3, 150), starts, starts + rng.integers(0, 5, 150), strict=True)]
    write_tracks((track(n, start, end, f"/{source}") for n, (source, start, end) in enumerate(spans)), tmp_path)
    expected = [
        [i, j]
        for (i, a), (j, b) in combinations(enumerate(spans), 2)
        if a[0] == b[0] and (a[1] == b[1] or (a[1] < b[2] and b[1] < a[2]))
    ]
    assert sorted(read_reid(tmp_path).together.tolist()) == expected


def test_a_table_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    before = read_reid(layouts.exported(tmp_path))
    table = tmp_path / "tracks.csv"
    header, body = table.read_text("utf-8-sig").replace(",", ";").replace(".000", ",0").split("\n", 1)
    table.write_text(f"My tracks;;;\n{header.title()}\n{body};;;;;;;\n")
    after = read_reid(tmp_path)
    assert np.array_equal(after.train.paths, before.train.paths)
    assert np.array_equal(after.together, before.together) and len(after.together) == 10


def test_names_are_not_formulas(tmp_path):
    write_tracks([track(n, camera=name) for n, name in enumerate(["=1+1", "-2", "@a", "'-2"])], tmp_path)
    with (tmp_path / "tracks.csv").open(encoding="utf-8-sig") as file:
        assert [row["camera"] for row in csv.DictReader(file)] == ["'=1+1", "'-2", "'@a", "''-2"]


def test_an_unfinished_export_never_reads_as_a_data_set(tmp_path):
    def rows():
        yield from map(track, range(5))
        with pytest.raises(UsageError):
            read_reid(tmp_path)
        yield track("../outside")

    with pytest.raises(UsageError, match="cannot name a track's folder"):
        write_tracks(rows(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UsageError, match="not an empty folder"):
            write_tracks([track("a")], out)
