import io
import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from shape_engine import read
from shape_engine.errors import ShapeError
from shape_engine.io import limits
from shape_engine.io.reading import read_source
from shape_engine.io.sources.discovery import find_sources

OFF = b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"


def encode_png(dtype):
    Image.fromarray(np.ones((2, 2), dtype)).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


COLLECTION = {
    "off/cat10.off": OFF,
    "off/cat2.OFF": OFF,
    "off/cat2.TXT": b"0\n1\n2\n",
    "corres/cat2.vts": b"1\n",
    "corres/cat2.sym.vts": b"2\n",
    "tosca/dog.vert": b"0 0 0\n1 0 0\n0 1 0\n",
    "tosca/dog.tri": b"1 2 3\n",
    "tosca/dog.png": encode_png(np.uint8),
    "textured/cup.obj": b"v 0 0 0\n",
    "textured/cup.mtl": b"newmtl a\n",
    "textured/maps/height.png": encode_png(np.uint16),
    "scans/frame.depth.png": encode_png(np.uint16),
    "scans/K.csv": b"500,0,3\n0,500,2\n0,0,1\n",
    "scans/points.csv": b"id,x,y,z\n7,1,2,3\n",
    "table.csv": b"name,subject,pose,height\ncat2,1,2,3\n",
    "README": b"Shapes.",
    "off/._cat2.off": b"\0",
    "__MACOSX/off/cat2.off": b"\0",
    ".git/old.off": OFF,
    "shapes.store/objects/a.npy": b"\0",
}
NAMES = ["off/cat2", "off/cat10", "scans/frame.depth", "scans/points", "textured/cup", "tosca/dog"]


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def find_names(*arguments):
    return [source.name for source in find_sources(arguments)]


def assert_is_collection(sources):
    sources = pickle.loads(pickle.dumps(sources))
    assert [source.name for source in sources] == NAMES
    assert {label_type: file.read() for label_type, file in sources[0].label_files.items()} == {
        "txt": b"0\n1\n2\n",
        "vts": b"1\n",
        "sym.vts": b"2\n",
    }
    assert not sources[1].label_files
    assert [len(read_source(sources[index]).faces) for index in (0, -1)] == [1, 1]
    assert [source.units for source in sources[1:3]] == [None, "m"]


def test_a_directory(tmp_path, monkeypatch):
    assert_is_collection(find_sources([write_files(tmp_path, COLLECTION)]))
    monkeypatch.chdir(tmp_path)
    assert_is_collection(find_sources(["."]))
    monkeypatch.chdir(tmp_path / "off")
    assert set(find_sources(["cat2.OFF"])[0].label_files) == {"txt", "vts", "sym.vts"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive(tmp_path, name):
    assert_is_collection(find_sources([write_archive(tmp_path / name, COLLECTION)]))


def test_globs_and_their_shell_expansions(tmp_path):
    write_files(tmp_path, COLLECTION)
    assert find_names(f"{tmp_path}/*") == find_names(f"{tmp_path}/**/*") == NAMES
    assert find_names(f"{tmp_path}/off/cat1?.off") == ["cat10"]
    assert find_names(f"{tmp_path}/t*/*.vert") == ["tosca/dog"]
    assert find_names(*tmp_path.glob("[!.]*")) == ["cat2", "cat10", "cup", "dog", "frame.depth", "points"]
    assert find_names(*tmp_path.glob("off/*"), tmp_path / "off") == ["cat2", "cat10"]


def test_links_are_followed_except_in_cycles(tmp_path):
    write_files(tmp_path, {"a/one.off": OFF, "b/two.off": OFF})
    (tmp_path / "a" / "more").symlink_to(tmp_path / "b")
    (tmp_path / "a" / "again").symlink_to(tmp_path / "a")
    assert find_names(tmp_path / "a") == ["more/two", "one"]
    os.link(tmp_path / "b" / "two.off", tmp_path / "b" / "same.off")
    sources = find_sources([shutil.make_archive(tmp_path / "b", "tar", tmp_path / "b")])
    assert [source.file.read() for source in sources] == [OFF, OFF]


def test_an_inline_source_needs_no_disk(tmp_path):
    sources = [source.to_inline() for source in find_sources([write_files(tmp_path / "data", COLLECTION)])]
    shutil.rmtree(tmp_path / "data")
    assert_is_collection(sources)


def test_a_changed_file_has_another_version_token(tmp_path):
    (before,) = find_sources([write_files(tmp_path, {"a.off": OFF})])
    (after,) = find_sources([write_files(tmp_path, {"a.off": OFF + b"\n"})])
    assert before.file.version_token != after.file.version_token
    with pytest.raises(ShapeError, match="changed after it was listed"):
        before.file.read()


@pytest.mark.parametrize(
    ("files", "argument", "message"),
    [
        ({"a.off": OFF, "a.ply": OFF}, "", r"a\.(off|ply) and .* would both be named 'a'"),
        ({"a.txt": b"1"}, "", "no shapes here"),
        (
            {"a.png": encode_png(np.uint8), "a.csv": b"name"},
            "",
            "csv file must have x, y, z .* be 16-bit grey",
        ),
        ({"a.fbx": b"1"}, "", r"\.fbx files are not supported"),
        ({"a.zip": b"1"}, "", "pass its own path"),
        ({"a.zip": b"1"}, "a.zip", "corrupt or truncated"),
        ({}, "*.off", "nothing matches"),
        ({}, "missing", "missing: No such file"),
    ],
)
def test_errors_name_their_cause(tmp_path, files, argument, message):
    with pytest.raises(ShapeError, match=message):
        find_sources([write_files(tmp_path, files) / argument])


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_invalid_archives_are_rejected(tmp_path, name):
    with pytest.raises(ShapeError, match="points outside the archive"):
        find_sources([write_archive(tmp_path / name, {"../escaped.off": OFF})])
    assert not (tmp_path.parent / "escaped.off").exists()
    data = write_archive(tmp_path / name, {"a.off": OFF, "b.off": OFF}).read_bytes()
    with pytest.raises(ShapeError, match="corrupt or truncated"):
        find_sources(
            [write_files(tmp_path, {f"cut_{name}": data[: min(1024, len(data) - 30)]}) / f"cut_{name}"]
        )


def test_a_link_in_an_archive_reads_nothing_outside(tmp_path):
    write_files(tmp_path, {"private.off": OFF})
    (tmp_path / "link.off").symlink_to(tmp_path / "private.off")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "link.off", "link.off")
    with pytest.raises(ShapeError, match="a link whose target is not a file in the archive"):
        read_source(*find_sources([tmp_path / "a.tar"]))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_decompression_bombs_are_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 2**20)
    with pytest.raises(ShapeError, match="exceeds the limit of 200 times"):
        find_sources([write_archive(tmp_path / name, {"a.off": bytes(2**22)})])


def test_a_zip_is_opened_once_for_all_its_members(tmp_path, monkeypatch):
    sources = find_sources([write_archive(tmp_path / "a.zip", {f"{index}.off": OFF for index in range(20)})])
    monkeypatch.delattr(zipfile, "ZipFile")
    assert [source.file.read() for source in sources] == [OFF] * 20


def test_a_replaced_zip_is_detected(tmp_path):
    (source,) = find_sources([write_archive(tmp_path / "a.zip", {"a.off": OFF})])
    write_archive(tmp_path / "a.zip", {"b.off": OFF.replace(b"1 0 0", b"2 0 0"), "a.off": OFF})
    with pytest.raises(ShapeError, match="changed after it was listed"):
        source.file.read()


def test_s3(s3_server, s3_bucket, tmp_path):
    client, bucket = s3_server.create_client(), s3_bucket.removeprefix("s3://")
    files = {f"data/{name}": data for name, data in COLLECTION.items()}
    files |= {"data2/other.off": OFF, "a.zip": write_archive(tmp_path / "a.zip", COLLECTION).read_bytes()}
    for key, data in files.items():
        client.put_object(Bucket=bucket, Key=key, Body=data)
    for location in ("data", "data/", "data/*", "a.zip"):
        assert_is_collection(find_sources([f"{s3_bucket}/{location}"]))
    assert find_names(f"{s3_bucket}/**/*.off") == ["data/off/cat10", "data2/other"][::-1]
    (cat,) = find_sources([f"{s3_bucket}/data/off/cat2.OFF"])
    assert set(cat.label_files) == {"txt", "vts", "sym.vts"}
    assert len(read(f"{s3_bucket}/data/tosca/dog.vert").faces) == 1
    with pytest.raises(ShapeError, match="no such object"):
        read(f"{s3_bucket}/data/off/cat.off")
    with pytest.raises(ShapeError, match="no shapes here"):
        find_sources([f"{s3_bucket}/dat"])
    client.put_object(Bucket=bucket, Key="data/off/cat2.OFF", Body=OFF.replace(b"1 0 0", b"2 0 0"))
    with pytest.raises(ShapeError, match="changed after it was listed"):
        cat.file.read()
