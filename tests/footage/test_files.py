import hashlib
import os
from pathlib import Path

import pytest

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage.files import find_media, fingerprint


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"abc")


def found(root, *paths, skip=()):
    files, problems = find_media([root / path for path in paths], skip)
    assert problems == []
    return [file.path.relative_to(root).as_posix() for file in files]


def test_media_is_found_and_litter_is_not(tmp_path):
    media = ["A.MP4", "[1] café/13.00.00[R].dav", "b/c/d.JPEG"]
    litter = [".a.mp4", "._A.MP4", ".cache/a.mp4", "@eaDir/a.jpg", "$RECYCLE.BIN/a.mp4", "a.txt", "mp4"]
    touch(tmp_path, *media, *litter, "library/view.jpg")
    assert found(tmp_path, ".", "b", "b/../A.MP4", skip=[tmp_path / "library"]) == media


def test_a_relative_path_becomes_absolute(tmp_path, monkeypatch):
    touch(tmp_path, "a.png")
    monkeypatch.chdir(tmp_path)
    [file], _ = find_media([Path("a.png")])
    assert (file.path, file.kind, file.size) == (tmp_path / "a.png", "picture", 3)


def test_links_are_followed_once_and_never_upwards(tmp_path):
    touch(tmp_path, "in/z/a.mp4", "disk/b.mp4", "beside.mp4")
    for link, target in {"again": "in/z", "loop": "in", "up": ".", "gate": "disk", "self": "in/self"}.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    assert found(tmp_path, "in") == ["in/gate/b.mp4", "in/z/a.mp4"]


def test_problems_are_listed(tmp_path):
    touch(tmp_path, "notes.txt")
    os.mkfifo(tmp_path / "pipe.mp4")
    (tmp_path / "gone.mp4").symlink_to(tmp_path / "nowhere")
    files, problems = find_media([tmp_path, tmp_path / "notes.txt"])
    assert files == []
    assert [path.name for path, _ in problems] == ["gone.mp4", "notes.txt", "pipe.mp4"]


def test_a_missing_path_is_wrong_use(tmp_path):
    with pytest.raises(UsageError, match="absent does not exist"):
        find_media([tmp_path / "absent"])


def test_fingerprint(tmp_path):
    touch(tmp_path, "a.mp4")
    assert fingerprint(tmp_path / "a.mp4") == hashlib.sha256(b"abc").hexdigest()
    with pytest.raises(UnreadableError, match="absent"):
        fingerprint(tmp_path / "absent")
