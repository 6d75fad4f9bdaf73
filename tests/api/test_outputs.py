"""Every command replaces only its own outputs, atomically, and rejects any other path before it works."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import pyvista
from matplotlib.figure import Figure
from PIL import Image
from scipy.io import savemat

import shape_engine as se
from shape_engine.errors import UsageError
from shape_engine.report.render import display
from shape_engine.samples import RUNS
from tests.support.command_line import run_cli
from tests.support.shapes import make_blob, write_off

BLOB = make_blob(0, 2)
RELEASED_OUTPUTS = Path(__file__).with_name("released-outputs")
DESCRIBE = "describe pose0.off --run hks --out"
MATCH = "match pose0.off pose1.off --run hks --out"
EVAL = "eval hks --dataset poses --maps"
REPORT = "report hks --dataset poses --pairs 1 --out"
COMMANDS = {
    "map": f"{MATCH} map.txt",
    "map named like labels": f"{MATCH} pose0.txt",
    "confidence and ply": f"{MATCH} map.txt --confidence confidence.txt --carry carried.ply",
    "vtp": f"{MATCH} map.txt --carry carried.vtp",
    "descriptors": f"{DESCRIBE} descriptors.npy",
    "report": f"{REPORT} report.html",
    "view": "view pose0.off --out matplotlib.png",
    **{name: f"export --dataset poses --out export --format {name} --overwrite" for name in ("npz", "mat")},
    "vtp export": "export --dataset poses --out export --format vtp --overwrite",
}


def ingest_poses(directory, names):
    paths = [write_off(directory / f"{name}.off", make_blob(seed, 2)) for seed, name in enumerate(names)]
    options = {"labels": "identity", "split": "test=0:", "workers": 1}
    assert not se.api.ingest(paths, "poses", store=directory / "shapes.store", **options).failures


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    ingest_poses(directory, ["pose0", "pose1", "pose2"])
    return directory


@pytest.fixture(autouse=True)
def directory(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # The matplotlib renderer starts faster than the subprocess.
    monkeypatch.setattr(display, "_run_pyvista", lambda *_: False)
    return tmp_path


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_rejected(command_line, message):
    expected = read_tree()
    assert message in " ".join(run_cli(command_line, exit_code=2).split())
    assert read_tree() == expected


def write_foreign_maps(directory, format="%d"):
    Path(directory).mkdir()
    for seed, name in enumerate(["pose1__pose0", "pose2__pose0", "pose2__pose1"]):
        np.savetxt(f"{directory}/{name}.txt", np.random.default_rng(seed).permutation(162), format)


def test_forgotten_map_name_does_not_replace_the_first_shape_of_a_glob():
    assert_rejected(
        "match --out pose0.off pose1.off pose2.off", "--out is pose0.off, which exists and is not"
    )


def test_dependent_file_of_an_input_is_not_replaced():
    np.savetxt("cat.vert", BLOB.vertices)
    np.savetxt("cat.tri", BLOB.faces + 1, "%d")
    assert_rejected("match cat.vert pose1.off --out cat.tri", "is an input")
    assert_rejected("describe cat.vert --run hks --out cat.tri", "is an input")


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_link_to_an_input_is_not_replaced(create_link):
    create_link("pose0.off", "link.txt")
    assert_rejected(f"{MATCH} link.txt", "is an input")


def test_input_of_the_same_type_as_the_output_is_not_replaced():
    run_cli(f"{MATCH} map.txt --carry carried.ply")
    os.link("carried.ply", "link.ply")
    assert_rejected("match carried.ply pose1.off --out map.txt --carry link.ply", "is an input")
    assert_rejected(f"{MATCH} map.txt --carry carried.ply --field map.txt", "is an input")


@pytest.mark.parametrize("name", ["weights.safetensors", "settings.json", "checkpoint.safetensors"])
def test_files_of_a_run_are_not_written(name):
    shutil.copytree(RUNS["humans"], "run")
    assert_rejected(f"match pose0.off pose1.off --run run --out run/{name}", "belongs to the run")
    assert_rejected(f"{DESCRIBE} run/{name}", "belongs to the run")
    run_cli(f"{MATCH} run/map.txt")


@pytest.mark.parametrize(
    "command_line",
    [
        f"{MATCH} shapes.store/store.json",
        f"{MATCH} shapes.store/refs/map.txt",
        f"{EVAL} shapes.store/objects",
        "export --dataset poses --out shapes.store/staging",
    ],
)
def test_files_of_a_store_are_not_written(command_line):
    assert_rejected(command_line, "belongs to the store")


@pytest.mark.parametrize(
    ("name", "labels"),
    [("pose2.txt", np.arange(162)), ("other.vts", np.arange(1, 163)), ("parts.txt", np.arange(162) % 3)],
)
def test_labels_with_the_layout_of_a_map_are_not_replaced(name, labels):
    np.savetxt(name, labels, "%d")
    assert_rejected(f"{MATCH} {name}", "is not a map")


@pytest.mark.parametrize(
    ("command_line", "create_file"),
    [
        (f"{MATCH} map.txt --confidence x.txt", lambda path: np.savetxt(path, np.arange(162), "%d")),
        (f"{MATCH} map.txt --carry x.ply", lambda path: pyvista.Sphere().save(path)),
        (f"{MATCH} map.txt --carry x.vtp", lambda path: pyvista.Sphere().save(path)),
        (f"{DESCRIBE} cloud.npy", lambda path: np.save(path, BLOB.vertices.astype(np.float32))),
        (f"{DESCRIBE} depth.npy", lambda path: np.save(path, np.ones((48, 64), np.float32))),
        (f"{REPORT} index.html", lambda path: Path(path).write_text("<!doctype html><title>Notes</title>")),
        ("view pose0.off --out depth.png", lambda path: Image.new("I;16", (64, 48)).save(path)),
        ("view pose0.off --out figure.png", lambda path: Figure().savefig(path)),
    ],
)
def test_file_of_another_type_is_not_replaced(command_line, create_file):
    create_file(command_line.split()[-1])
    assert_rejected(command_line, "exists and is not")


@pytest.mark.parametrize(
    ("extension", "create_file"),
    [
        ("npz", lambda path: np.savez(path, vertices=BLOB.vertices, faces=BLOB.faces)),
        ("mat", lambda path: savemat(path, {"VERT": BLOB.vertices, "TRIV": BLOB.faces + 1})),
        ("vtp", lambda path: pyvista.Sphere().save(path)),
    ],
)
def test_export_does_not_replace_source_files(extension, create_file):
    create_file(f"pose2.{extension}")
    assert_rejected(f"export --dataset poses --out . --format {extension} --overwrite", "is not an export")


@pytest.mark.parametrize("name", ["loss.svg", "cmc-asymmetric.svg", "pairs.csv"])
def test_report_does_not_replace_or_delete_foreign_files_in_its_directory(name):
    Path("r-files").mkdir()
    Figure(figsize=(4.2, 3.2)).savefig(f"r-files/{name}", format="svg")
    assert_rejected(f"{REPORT} r.html", f"{name}, which exists and is not")


def test_report_deletes_only_its_own_stale_files():
    run_cli(f"{REPORT} r.html")
    shutil.copy("r-files/cmc-asymmetric.svg", "r-files/loss.svg")
    Path("r-files/notes.svg").write_text("notes")
    files = run_cli(f"{REPORT} r.html --json")["files"]
    assert set(Path("r-files").iterdir()) == {*map(Path, files), Path("r-files/notes.svg")}


def test_demo_does_not_replace_a_foreign_image():
    Image.new("RGB", (8, 8)).save("match.png")
    assert_rejected("demo --out . --steps 1", "match.png, which exists and is not")


@pytest.mark.parametrize("format", ["%d", "%.18e"])
def test_maps_of_another_tool_are_not_replaced_or_added_to(format):
    write_foreign_maps("theirs", format)
    assert_rejected(f"{MATCH} theirs/pose1__pose0.txt", "is not a map")
    assert_rejected(f"{EVAL} theirs", "pose1__pose0.txt")
    Path("theirs/pose1__pose0.txt").unlink()
    assert_rejected(f"{EVAL} theirs", "pose2__pose0.txt")


def test_eval_replaces_its_own_maps_until_another_tool_has_changed_one():
    run_cli(f"{EVAL} maps")
    first = Path("maps/pose1__pose0.txt").read_text()
    shutil.copytree("maps", "copied")
    run_cli("eval shot --dataset poses --maps copied")
    assert Path("copied/pose1__pose0.txt").read_text() != first
    np.savetxt("maps/pose2__pose1.txt", np.arange(162)[::-1], "%d")
    assert_rejected("eval shot --dataset poses --maps maps", "pose2__pose1.txt")


def test_eval_accepts_unrecorded_maps_that_it_would_write_again():
    run_cli(f"{EVAL} maps")
    Path("unrecorded").mkdir()
    shutil.copy("maps/pose2__pose0.txt", "unrecorded")
    run_cli(f"{EVAL} unrecorded")
    for path in Path("maps").glob("*.txt"):
        assert Path("unrecorded", path.name).read_bytes() == path.read_bytes()


def test_eval_writes_and_reads_maps_of_shapes_with_long_names(directory, monkeypatch):
    ingest_poses(directory / "long", ["a", "b" * 240, "b" * 239 + "c", "猫" * 80])
    monkeypatch.chdir("long")
    written = run_cli(f"{EVAL} maps --json")
    # This name fits, so it is not shortened.
    assert Path(f"maps/{'b' * 240}__a.txt").exists() and len(list(Path("maps").glob("*.txt"))) == 6
    for option in "", "--found":
        read = run_cli(f"eval --dataset poses --maps maps {option} --json")
        assert (read["pairs"], read["mean_geodesic_error"]) == (6, written["mean_geodesic_error"])


@pytest.mark.parametrize("command_line", COMMANDS.values(), ids=COMMANDS)
def test_command_replaces_its_own_output(command_line):
    run_cli(command_line)
    expected = read_tree().keys()
    run_cli(command_line)
    assert read_tree().keys() == expected


def test_commands_replace_the_outputs_of_the_first_release():
    shutil.copytree(RELEASED_OUTPUTS, ".", dirs_exist_ok=True)
    paths = [path.relative_to(RELEASED_OUTPUTS) for path in RELEASED_OUTPUTS.rglob("*") if path.is_file()]
    for path in paths:
        os.utime(path, (0, 0))
    for command_line in (
        *COMMANDS.values(),
        "view pose0.off --out pyvista.png",
        "view pose0.off --out demo.png",
    ):
        run_cli(command_line)
    assert len(paths) > 10 and [path for path in paths if not path.stat().st_mtime] == []


@pytest.mark.parametrize(
    ("path", "message"),
    [("pose2.off/map.txt", "not a directory"), ("new/" + "m" * 256, "over 255 bytes"), (".", "a directory")],
    ids=["file as directory", "long name", "directory"],
)
def test_unwritable_path_is_rejected_before_the_inputs_are_read(path, message):
    assert_rejected(f"match missing.off pose1.off --out {path}", message)


def test_failed_write_keeps_the_earlier_output(monkeypatch):
    def save_truncated(file, _):
        file.write(b"\x93NUM")
        raise OSError("No space left on device")

    run_cli(f"{DESCRIBE} x.npy")
    expected = read_tree()
    monkeypatch.setattr(np, "save", save_truncated)
    assert "No space" in run_cli(f"{DESCRIBE} x.npy", exit_code=1)
    assert read_tree() == expected


def test_file_that_appears_during_the_work_is_not_replaced():
    def create_file(*_):
        Path("r.html").write_text("notes")

    with pytest.raises(UsageError, match="exists and is not a report"):
        se.api.report("hks", "r.html", dataset="poses", pairs=1, progress=create_file)
    assert Path("r.html").read_text() == "notes" and not Path("r-files").exists()


def test_output_follows_a_symbolic_link_keeps_permissions_and_may_be_empty_or_a_device():
    Path("target.txt").touch(0o600)
    Path("link.txt").symlink_to("target.txt")
    run_cli(f"{MATCH} link.txt --confidence {os.devnull}")
    assert Path("link.txt").is_symlink() and len(np.loadtxt("target.txt")) == 162
    assert stat.S_IMODE(Path("target.txt").stat().st_mode) == 0o600
    assert stat.S_ISCHR(Path(os.devnull).stat().st_mode)
