import struct
from datetime import datetime

import numpy as np
import pytest
from clips import quadrants
from PIL import ExifTags, Image

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage.pictures import as_rgb, picture_time, read_picture


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.heic"])
def test_exif_orientation(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(quadrants())).save(tmp_path / name, exif=exif.tobytes())
    picture = read_picture(tmp_path / name)
    assert picture.damage is None
    assert np.median(np.abs(picture.pixels.astype(int) - quadrants())) <= 3


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (8, 6), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (8, 6), 1), (255, 255, 255)),
        ("deep.png", Image.new("I;16", (8, 6), 90 * 257), (90, 90, 90)),
        ("deep.tif", Image.new("I;16B", (8, 6), 90 * 257), (90, 90, 90)),
        ("float.tif", Image.new("F", (8, 6), 0.2), (51, 51, 51)),
        ("clear.png", Image.new("RGBA", (8, 6), (255, 0, 0, 0)), (128, 128, 128)),
        ("half.png", Image.new("LA", (8, 6), (0, 128)), (64, 64, 64)),
        ("palette.png", Image.new("RGB", (8, 6), (255, 0, 0)).quantize(), (255, 0, 0)),
        ("print.jpg", Image.new("CMYK", (8, 6), (0, 255, 255, 0)), (255, 0, 0)),
    ],
)
def test_modes(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    pixels = read_picture(tmp_path / name).pixels
    assert (pixels.shape, pixels.dtype, tuple(pixels[3, 3])) == ((6, 8, 3), np.uint8, colour)


def test_a_truncated_jpeg_gives_its_top(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(quadrants(400, 400)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    picture = read_picture(path)
    assert "cut short" in picture.damage
    assert picture.pixels[20, 20].tolist() == pytest.approx((200, 30, 30), abs=4)


@pytest.mark.parametrize("kept", [0, 10, 60])
@pytest.mark.parametrize("name", ["bad.jpg", "bad.png", "bad.heic"])
def test_bad_files_are_named(tmp_path, name, kept):
    path = tmp_path / name
    Image.fromarray(quadrants()).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnreadableError, match=name):
        read_picture(path)
    assert picture_time(path) is None


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_huge_pictures_are_refused_by_their_header(tmp_path, side):
    path = tmp_path / "a.bmp"
    Image.new("RGB", (1, 1)).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:18] + struct.pack("<ii", side, side) + content[26:])
    with pytest.raises(UnreadableError, match="megapixels"):
        read_picture(path)


def test_a_huge_picture_in_memory_is_refused_too():
    with pytest.raises(UsageError, match="megapixels"):
        as_rgb(np.broadcast_to(np.uint8(0), (12_000, 12_000, 3)))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic"])
@pytest.mark.parametrize(
    ("taken", "offset", "expected"),
    [
        ("2024:05:01 13:00:00", "+02:00", "2024-05-01T13:00+02:00"),
        ("2024:05:01 13:00:00", "   :  ", "2024-05-01T13:00"),
        ("0000:00:00 00:00:00", "", None),
    ],
)
def test_picture_time(tmp_path, name, taken, offset, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: taken, ExifTags.Base.OffsetTimeOriginal: offset}
    Image.fromarray(quadrants()).save(tmp_path / name, exif=exif.tobytes())
    assert picture_time(tmp_path / name) == (expected and datetime.fromisoformat(expected))


def test_arrays():
    picture = quadrants()
    for array in (picture, picture / 255, picture.astype(int), picture.astype(np.uint16) * 257):
        assert np.array_equal(as_rgb(array), picture)
    assert not np.shares_memory(as_rgb(picture), picture)
    for wrong in (picture.transpose(2, 0, 1), picture[:0], "a.jpg"):
        with pytest.raises(UsageError, match="shaped"):
            as_rgb(wrong)
