import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import pyvista
from click.testing import CliRunner
from scipy.io import loadmat
from scipy.sparse import csr_array

import shape_engine as se
from shape_engine import api
from shape_engine.cli.main import main
from shape_engine.errors import EngineError, NotFoundError
from shape_engine.ops import GroundTruth, Operators, Placement, parse_spec
from shape_engine.ops.core.spec import resolve_dependencies
from shape_engine.store.entry import Entry, StoredOperator
from shape_engine.store.store import open_store
from tests.support.command_line import run_cli
from tests.support.custom_specs import Height
from tests.support.shapes import make_blob

SPECS = ["eigenbasis:k=4", "geometry-vectors:k=6,count=5,highest=50", "anisotropic:angles=2,k=3", "hierarchy"]
BODY = make_blob(subdivisions=1)
# Its first vertex is unreferenced, so every row must be mapped back to the file's indexing.
SHAPE = se.Shape(np.vstack([[9, 9, 9], BODY.vertices]), BODY.faces + 1, colours=np.arange(129).reshape(43, 3))


def create_store(directory, names=("one",), specs=(), shape=SHAPE):
    store, operators = open_store(directory / "store", create=True), Operators(shape, Placement())
    with store.create_lease() as lease:
        put = store.open_writer(lease.id).put
        results = {
            str(spec): StoredOperator(spec.version, "0" * 64, put(operators.cleaned(spec).pack()))
            for spec in resolve_dependencies(map(parse_spec, specs))
        }
        truth = GroundTruth(np.array([5, 3, 5]), np.array([0, 1, 2]))
        entry = Entry(put(shape.pack()), truth=put(truth.pack()), operators=results)
        splits = dict(zip(names, ["train", *["test"] * (len(names) - 1)], strict=True))
        changes = {name: lambda _, split=split: replace(entry, split=split) for name, split in splits.items()}
        store.commit("d", changes, message="add", lease=lease)
    return store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return create_store(tmp_path_factory.mktemp("export"), ["one", "deep/two"], SPECS)


def test_npz_contains_the_shape_its_ground_truth_and_every_operator(store, tmp_path):
    result = api.export("d", tmp_path, store=store)
    assert result.files == {"deep/two": tmp_path / "deep" / "two.npz", "one": tmp_path / "one.npz"}
    arrays, record = dict(np.load(result.files["one"])), store.dataset("d")["one"]
    assert (arrays["name"], arrays["split"], arrays["scale"]) == ("one", "train", record["surface"].scale)
    np.testing.assert_array_equal(arrays["vertices"], SHAPE.vertices)
    np.testing.assert_array_equal(arrays["faces"], SHAPE.faces)
    np.testing.assert_array_equal(arrays["truth_vertices"], [5, 3, 5])
    for k in 4, 6:
        np.testing.assert_array_equal(
            arrays[f"eigenbasis_k_{k}_vectors"], record[f"eigenbasis:k={k}"].vectors
        )
    parts = tuple(arrays[f"laplacian_stiffness_{part}"] for part in ("data", "indices", "indptr"))
    assert (csr_array(parts, arrays["laplacian_stiffness_shape"]) != record["laplacian"].stiffness).nnz == 0
    assert arrays["hierarchy_sizes"].tolist() == record["hierarchy"].sizes


def test_mat_has_sparse_matrices_and_one_based_faces(store, tmp_path):
    arrays = loadmat(api.export("d", tmp_path, format="mat", store=store).files["one"], spmatrix=False)
    record = store.dataset("d")["one"]
    np.testing.assert_array_equal(arrays["TRIV"], SHAPE.faces + 1)
    np.testing.assert_array_equal(arrays["anisotropic_vectors"], record[SPECS[2]].vectors)
    np.testing.assert_array_equal(
        arrays["laplacian_stiffness"].toarray(), record["laplacian"].stiffness.toarray()
    )


@pytest.mark.parametrize(
    "shape", [SHAPE, se.Shape(make_blob(subdivisions=2).vertices)], ids=["mesh", "cloud"]
)
def test_vtp_has_every_vertex_field_as_point_data(shape, tmp_path):
    store = create_store(tmp_path, ["é"], [SPECS[2], "laplacian:boundary=dirichlet"], shape)
    mesh = pyvista.read(api.export("d", tmp_path / "out", format="vtp", store=store).files["é"])
    np.testing.assert_array_equal(mesh.points, shape.vertices)
    np.testing.assert_array_equal(mesh.faces.reshape(-1, 4)[:, 1:], shape.faces)
    assert mesh.n_cells == (len(shape.faces) or len(shape.vertices))
    np.testing.assert_array_equal(
        mesh["anisotropic_vectors"][:, 3:], store.dataset("d")["é"][SPECS[2]].vectors[1]
    )
    assert mesh["label"][2:7].tolist() == [-1, 1, -1, 0, -1]
    assert json.loads(mesh.field_data["about"][0])["name"] == "é"


def test_command_selects_shapes_and_operators(store, tmp_path):
    selection = ["--split", "test", "--op", "geometry-vectors:k=6,count=5", "--op", "eigenbasis:k=4"]
    result = CliRunner().invoke(
        main, ["export", "--dataset", "d", "--store", store.url, "--out", str(tmp_path), "--json", *selection]
    )
    assert json.loads(result.stdout)["files"] == {"deep/two": str(tmp_path / "deep" / "two.npz")}
    arrays = np.load(tmp_path / "deep" / "two.npz")
    assert {name for name in arrays if name.endswith("_spec")} == {"eigenbasis_spec", "geometry_vectors_spec"}
    assert "highest=50" in arrays["geometry_vectors_spec"].item()


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"ops": "wks"}, "engine compute"),
        ({"split": "val"}, "test, train"),
        ({"shapes": "onr"}, "Did you mean 'one'"),
    ],
)
def test_missing_selection_fails_before_any_file_is_written(store, tmp_path, selection, message):
    with pytest.raises(NotFoundError, match=message):
        api.export("d", tmp_path, store=store, **selection)
    assert not list(tmp_path.iterdir())


def test_existing_files_are_replaced_only_with_overwrite(store, tmp_path):
    (tmp_path / "one.npz").write_text("existing")
    with pytest.raises(EngineError, match="already exists; use `overwrite=True`"):
        api.export("d", tmp_path, store=store)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
    api.export("d", tmp_path, store=store, overwrite=True)
    assert np.load(tmp_path / "one.npz")["name"] == "one"


def test_every_name_gets_a_distinct_file_inside_the_output_directory(tmp_path):
    names = [
        "../up",
        str(tmp_path / "root"),
        "a//b",
        "a/b",
        "a/./b",
        "a\\b",
        "C:",
        "cat",
        "Cat",
        "cat.npz/x",
        "cat.",
        "cat%2E",
    ]
    names += ["caf\u00e9", "cafe\u0301", "line\nbreak", "\u732b" * 200, "\u732b" * 201]
    out = tmp_path / "out"
    files = api.export("d", out, store=create_store(tmp_path, names)).files
    assert {path.name for path in tmp_path.iterdir()} == {"out", "store"}
    assert len({str(path).casefold() for path in out.rglob("*") if path.is_file()}) == len(names)
    assert {name: np.load(path)["name"] for name, path in files.items()} == {name: name for name in names}


def test_symbolic_link_to_another_directory_is_rejected(store, tmp_path):
    for name in "out", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "out" / "deep").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(EngineError, match="symbolic link to a path outside"):
        api.export("d", tmp_path / "out", store=store)


def test_custom_operator_is_reported_as_skipped_unless_it_is_named(tmp_path, monkeypatch):
    store = create_store(tmp_path, specs=[Height()])
    monkeypatch.delitem(sys.modules, "tests.support.custom_specs")
    result = run_cli(f"export --dataset d --out {tmp_path / 'first'} --store {store.url} --json")
    assert "--op" in result["left_out"][str(Height())]
    files = api.export("d", tmp_path / "second", store=store, ops="tests.support.custom_specs.Height").files
    assert np.load(files["one"])["height_values"].shape == (43,)
