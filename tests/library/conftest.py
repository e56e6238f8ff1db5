import shutil
from dataclasses import replace

import pytest
from clips import write_video

from roadsift import Library


@pytest.fixture
def own(london_copy, tmp_path):
    """The London library, with footage that a test may move or change."""
    (folder := tmp_path / "footage").mkdir()
    sources = london_copy._store.sources().values()
    files = [replace(one.files[0], path=shutil.copy2(one.path, folder / one.path.name)) for one in sources]
    london_copy._store.put_sources([replace(one, files=(file,)) for one, file in zip(sources, files, strict=True)])
    return london_copy


@pytest.fixture(scope="session")
def _recorded(overhead, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    write_video(folder / "gate/20240501_120000.ts", overhead[50:112], fps=12.5)
    Library(folder / "library").index(folder / "gate", timezone="UTC")
    return folder


@pytest.fixture
def growing(_recorded, overhead, tmp_path, notes):
    """A library of a recording in which a white car passes, and a function that adds more cars to the recording."""
    library = Library(shutil.copytree(_recorded, tmp_path / "recorded") / "library", progress=notes)
    (source,) = library._store.sources().values()
    video = tmp_path / "recorded/gate" / source.path.name
    library._store.put_sources([replace(source, files=(replace(source.files[0], path=video),))])

    def grow():
        more = write_video(tmp_path / "more.ts", overhead[175:215], fps=12.5)
        video.write_bytes(video.read_bytes() + more.read_bytes())
        return library.index(video.parent)

    return library, grow
