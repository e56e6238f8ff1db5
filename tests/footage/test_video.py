import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
import pytest
from clips import number_in, numbered, quadrants, write_dav, write_video

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage import containers
from roadsift.footage.video import Video

REAL = Path(__file__).parents[3] / "shared/data/unlabelled/Testvideo_Cars-Truck_FR20_2020-01-01_00-00-00.mp4"


def read(video, start=0.0):
    return [(frame.time, number_in(frame.grey(32, 24))) for frame in video.frames(start)]


def steady(count, fps=10):
    return [(round(index / fps, 6), index) for index in range(count)]


def first_frame(path):
    with Video(path) as video:
        return next(video.frames())


def difference(one, other):
    assert one.shape == other.shape
    return np.median(np.abs(one.astype(int) - other).reshape(*one.shape[:2], -1).max(axis=2))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("[é] 12:30 %d.MOV", {}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("live.mkv", {"container_options": {"live": "1"}}),
        ("hevc.mp4", {"codec": "libx265"}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.flv", {}),
        ("a.avi", {}),
        ("mpeg4.avi", {"codec": "mpeg4", "codec_options": {"bf": "2"}}),
        ("a.mpg", {"codec": "mpeg2video", "container_options": {"packetsize": "128"}}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.h264", {}),
        ("a.hevc", {"codec": "libx265"}),
    ],
)
def test_formats_give_every_frame_on_time_from_any_start(tmp_path, name, options):
    with Video(write_video(tmp_path / name, numbered(45), **options)) as video:
        assert (video.width, video.height, video.fps) == (64, 48, 10)
        assert video.duration == pytest.approx(4.5, abs=0.5)
        for start in (0, 0.3, 2.0, 2.95, 3.9, 4.4, 1e30):
            assert read(video, start) == [pair for pair in steady(45) if pair[0] >= start]
        assert video.damage is None


def test_a_late_start_in_an_mp4_does_not_decode_what_comes_before(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(100))
    with av.open(path) as container:
        position = [packet.pos for packet in container.demux()][35]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 8)
    with Video(path) as video:
        assert read(video, 8) == steady(100)[80:]
        assert video.damage is None
        read(video)
        assert "damaged" in video.damage


def test_fractional_rate(tmp_path):
    with Video(write_video(tmp_path / "a.mp4", numbered(40), fps=Fraction(30000, 1001))) as video:
        assert video.fps == pytest.approx(29.97, abs=0.001)
        assert read(video) == steady(40, 30000 / 1001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_variable_rate_and_gaps_are_kept(tmp_path, name):
    times = [0, 0.1, 0.2, 0.5, 0.6, 0.9, 1.0, *(round(20 + index / 10, 1) for index in range(20))]
    with Video(write_video(tmp_path / name, numbered(27), times=times)) as video:
        assert read(video) == list(zip(times, range(27), strict=True))
        assert read(video, 21) == read(video)[17:]
        assert video.damage is None


@pytest.mark.parametrize(("name", "offset"), [("a.mkv", 100), ("a.ts", 5000), ("wraps.ts", 2**33 // 90000 - 1)])
def test_time_counts_from_the_first_frame(tmp_path, name, offset):
    path = write_video(tmp_path / name, numbered(40), times=[offset + index / 10 for index in range(40)])
    with Video(path) as video:
        assert read(video) == steady(40)
        assert read(video, 3) == steady(40)[30:]
        assert video.duration == pytest.approx(4, abs=0.2)
        assert video.damage is None


def test_joined_streams_run_on_at_the_first_size(tmp_path):
    parts = numbered(20), numbered(40, 128, 96)[20:]
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(write_video(tmp_path / "part.ts", part).read_bytes() for part in parts))
    with Video(path) as video:
        assert read(video) == steady(40)
        assert video.damage is None
        last = next(video.frames(3.9))
    assert last.rgb().shape == (48, 64, 3)
    assert number_in(last.rgb()) == 39


def test_a_bare_stream_copied_into_mp4_plays_in_order(tmp_path):
    bare = write_video(tmp_path / "a.h264", numbered(40))
    with av.open(bare) as source, av.open(tmp_path / "a.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = index * packet.duration
            packet.stream = stream
            target.mux(packet)
    with Video(tmp_path / "a.mp4") as video:
        assert read(video) == steady(40)
        assert read(video, 3) == steady(40)[30:]


def test_dav_carries_the_recorders_clock(tmp_path):
    start = datetime(2024, 5, 1, 13)
    with Video(write_dav(tmp_path / "a.dav", numbered(40), start)) as video:
        assert read(video) == steady(40)
        assert (video.recorded, video.damage) == (start, None)
        assert video.duration == pytest.approx(4, abs=1)


def test_fps_applies_only_without_timestamps(tmp_path):
    bare, timed = (write_video(tmp_path / name, numbered(10)) for name in ("a.h264", "a.mp4"))
    assert "its declared 10 frames" in Video(bare).notes[0]
    assert (Video(bare).timed, Video(timed).timed, Video(timed).notes) == (False, True, [])
    assert read(Video(bare, fps=4)) == steady(10, 4)
    assert read(Video(timed, fps=4)) == steady(10)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_impossible_fps(tmp_path, fps):
    with pytest.raises(UsageError, match="--fps"):
        Video(tmp_path / "a.h264", fps)


def test_an_undeclared_rate_is_not_called_declared(tmp_path):
    video = Video(write_video(tmp_path / "a.mjpeg", numbered(10), codec="mjpeg", pixel_format="yuvj420p"))
    assert "assuming 25" in video.notes[0]
    assert read(video) == steady(10, 25)


def test_the_length_of_a_long_bare_stream_is_estimated(tmp_path):
    path = write_video(tmp_path / "a.h264", numbered(100))
    path.write_bytes(path.read_bytes() * 20)
    assert Video(path).duration == pytest.approx(200, rel=0.05)


@pytest.mark.skipif(not REAL.exists(), reason="needs the clips in ../shared/data")
def test_a_real_clip_reads_the_same_bare_as_in_mp4():
    bare = REAL.with_suffix(".h264")
    assert "declares no rate" in Video(bare).notes[0]
    assert read(Video(bare, fps=20)) == read(Video(REAL))


def test_recording_time(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(2), metadata={"creation_time": "2024-05-01T13:00:00Z"})
    assert Video(path).recorded == datetime(2024, 5, 1, 13, tzinfo=UTC)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.h264"])
def test_a_disk_that_fails_is_not_taken_for_damage(tmp_path, capfd, name):
    noise = np.random.default_rng(0).integers(0, 256, (200, 96, 128, 3), np.uint8)
    video = Video(write_video(tmp_path / name, noise))
    video.is_checked = True
    next(frames := video.frames())
    (opened,) = (file.fd for file in psutil.Process().open_files() if file.path == str(video.path))
    os.dup2(unreadable := os.open(tmp_path, os.O_RDONLY), opened)
    os.close(unreadable)
    with pytest.raises(IsADirectoryError):
        list(frames)
    assert (video.damage, capfd.readouterr().err) == (None, "")


def test_tags_in_a_recorders_own_encoding_do_no_harm(tmp_path):
    tags = {"title": "Einfahrt Sued", "creation_time": "2024-05-01T13:00:00Z"}
    path = write_video(tmp_path / "a.mp4", numbered(2), metadata=tags)
    assert b"Sued" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Sued", "Süd ".encode("latin-1")))
    assert Video(path).recorded == datetime(2024, 5, 1, 13, tzinfo=UTC)
    assert len(read(Video(path))) == 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotation_flags(tmp_path, rotation, mirrored):
    path = write_video(tmp_path / "a.mp4", [quadrants()], rotation=rotation, mirrored=mirrored)
    expected = np.rot90(quadrants(), rotation // 90)[:, :: -1 if mirrored else 1]
    height, width = expected.shape[:2]
    frame = first_frame(path)
    assert (Video(path).width, Video(path).height) == (width, height)
    assert difference(frame.rgb(), expected) <= 5
    assert difference(frame.rgb(width // 2, height // 2), expected[::2, ::2]) <= 5
    grey = cv2.cvtColor(expected[::4, ::4].copy(), cv2.COLOR_RGB2GRAY)
    assert difference(frame.grey(width // 4, height // 4), grey) <= 2


def test_pixels_are_made_square(tmp_path):
    frame = first_frame(write_video(tmp_path / "a.mp4", [quadrants()], pixel_aspect=Fraction(2)))
    assert difference(frame.rgb(), quadrants(128, 48)) <= 5


@pytest.mark.parametrize(
    ("codec", "pixel_format", "size"),
    [
        ("libx264", "yuv420p10le", (64, 48)),
        ("libx264", "yuvj420p", (64, 48)),
        ("libx264", "yuv444p", (63, 47)),
        ("mjpeg", "yuvj422p", (64, 48)),
        ("ffv1", "yuv420p", (63, 47)),
        ("ffv1", "gray", (64, 48)),
        ("png", "rgb24", (63, 47)),
        ("rawvideo", "bgr24", (64, 48)),
    ],
)
def test_pixel_formats(tmp_path, codec, pixel_format, size):
    picture = quadrants(*size)
    grey = cv2.cvtColor(picture.copy(), cv2.COLOR_RGB2GRAY)
    frame = first_frame(write_video(tmp_path / "a.avi", [picture], codec=codec, pixel_format=pixel_format))
    expected = np.dstack([grey] * 3) if pixel_format == "gray" else picture
    assert difference(frame.rgb(), expected) <= 5
    assert difference(frame.grey(*size), grey) <= 2


@pytest.mark.parametrize(("matrix", "red"), [(1, (213, 46, 27)), (3, (200, 30, 30))])
def test_the_colour_matrix_is_obeyed_unless_it_is_nonsense(tmp_path, matrix, red):
    path = write_video(tmp_path / "a.mp4", [quadrants()], codec_options={"colorspace": str(matrix)})
    frame = first_frame(path)
    assert frame.rgb()[8, 8].tolist() == pytest.approx(red, abs=5)


def test_frames_outlive_the_video_and_convert_in_any_thread(tmp_path):
    with Video(write_video(tmp_path / "a.mp4", numbered(60))) as video:
        frames = list(video.frames())
    with ThreadPoolExecutor(4) as pool:
        numbers = pool.map(lambda frame: (number_in(frame.rgb()), number_in(frame.grey(32, 24))), frames)
    assert list(numbers) == [(index, index) for index in range(60)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_file_gives_its_beginning(tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_video(tmp_path / name, numbered(250), container_options=options)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][150] + 6
    path.write_bytes(path.read_bytes()[:cut])
    with Video(path) as video:
        assert read(video)[:140] == steady(140)
        assert "cut short" in video.damage


def test_a_stream_that_starts_between_key_frames_is_not_damaged(tmp_path):
    path = write_video(tmp_path / "a.ts", numbered(40))
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][3]
    path.write_bytes(path.read_bytes()[cut:])
    with Video(path) as video:
        assert read(video) == [(time, number + 10) for time, number in steady(30)]
        assert video.damage is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_decoding_carries_on_past_damage(tmp_path, name):
    path = write_video(tmp_path / name, numbered(250), container_options={"cluster_time_limit": "1000"})
    whole = path.read_bytes()
    for seed in range(5):
        draw, content = random.Random(seed), bytearray(whole)
        for position in draw.sample(range(len(whole) * 4 // 10, len(whole) // 2), 4):
            content[position : position + 30] = draw.randbytes(30)
        path.write_bytes(content)
        times, numbers = zip(*read(Video(path)), strict=True)
        assert list(times) == sorted(set(times))
        assert numbers[-1] == 249
        assert times[-1] == pytest.approx(24.9, abs=2)


@pytest.mark.parametrize("content", [b"", b"not a video", bytes(5000), b"\0\0\0\x18ftypisom" + bytes(99)])
@pytest.mark.parametrize("name", ["bad.mp4", "bad.h264", "bad.dav"])
def test_unreadable_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableError, match=name):
        Video(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlists_do_not_open_other_files(tmp_path, name, playlist):
    write_video(tmp_path / "other.ts", numbered(10))
    (tmp_path / name).write_text(playlist)
    with pytest.raises(UnreadableError):
        Video(tmp_path / name)


def test_cover_art_is_not_video(tmp_path):
    with av.open(tmp_path / "song.mp4", "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        cover = container.add_stream("png", width=64, height=48, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(cover.encode(av.VideoFrame(64, 48, "rgb24")) + cover.encode())
        container.mux(sound.encode(silence) + sound.encode())
    with pytest.raises(UnreadableError, match="no video"):
        Video(tmp_path / "song.mp4")


def test_oversized_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_PIXELS", 1000)
    with pytest.raises(UnreadableError, match="Scale it down"):
        Video(write_video(tmp_path / "a.mp4", numbered(1)))
