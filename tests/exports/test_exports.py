import csv
from pathlib import Path

import pytest
from PIL import Image

from roadsift import UsageError
from roadsift.exports.tables import write_mot


def test_names_stay_text_in_a_spreadsheet_and_in_a_path(london_copy, tmp_path):
    london_copy.rename_camera("3601", '=HYPERLINK("x"),é')
    london_copy.rename_camera("3604", "../up")
    assert london_copy.export_csv(tmp_path / "tracks.csv") == len(london_copy.tracks())
    with (tmp_path / "tracks.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["camera"], rows[0]["start"]) == ('\'=HYPERLINK("x"),é', "2019-06-28T13:02:35.503+01:00")
    written = london_copy.export_mot(tmp_path / "mot")
    assert [file.resolve().parent.parent for file in written.values()] == [tmp_path / "mot"] * 3


def test_videos_of_one_name_get_a_file_each_even_without_tracks(tmp_path):
    written = write_mot([("gate", Path("1/a.mp4")), ("gate", Path("2/A.mp4"))], [], tmp_path)
    assert [(file.name, file.read_text()) for file in written] == [("a.txt", ""), ("A-2.txt", "")]


@pytest.mark.parametrize("name", ["hits.png", "hits.JPG"])
def test_a_sheet_replaces_a_sheet_and_never_a_photo(london, tmp_path, name):
    hits = london.search("a red bus", limit=7)
    london.save_sheet(hits, tmp_path / name)
    london.save_sheet(hits[:1], tmp_path / name)
    with Image.open(tmp_path / name) as sheet:
        red, green, _ = sheet.crop((100, 60, 160, 140)).resize((1, 1)).getpixel((0, 0))
        assert sheet.width < 300
        assert red > green + 20
    Image.new("RGB", (8, 8)).save(tmp_path / name)
    with pytest.raises(UsageError, match="not drawn by roadsift"):
        london.save_sheet(hits, tmp_path / name)
    with pytest.raises(UsageError, match="footage"):
        london.export_csv(tmp_path / name)
