"""Pins the JSON of commits and of file and derived entries.

To add a case, add it to INGEST_CASES or DERIVE_CASES and run this module with `UPDATE_GOLDEN=1`.
"""

import hashlib
import json

import numpy as np
import pytest

import shape_engine as se
from tests.golden.support import (
    GoldenFile,
    create_torus,
    describe_object,
    get_key_paths,
    read_commit,
    read_entries,
    write_class_table,
    write_depth_image,
    write_ply,
)

ENTRIES = GoldenFile("entries.json")
INGEST_CASES = {
    "unlabelled": {},
    "identity": {"labels": "identity", "symmetry": "mirror.csv", "metadata": "table.csv", "split": "val=0:1"},
    "vts": {"labels": "vts", "scale": "diameter"},
    "txt": {"labels": "txt", "scale": 0.5, "units": "mm", "max_vertices": 200},
}
DERIVE_CASES = {
    "range-maps": {"views": 1, "up": "x", "width": 32, "height": 32},
    "clouds": {"points": 300, "normals": True},
    "cuts": {},
    "holes": {"holes": 2},
    "remesh": {},
    "noise": {},
    "subsample": {"ratio": 0.9},
    "voxelise": {"size": 0.05},
    "glue": {},
    "deform": {},
    "mixed": {},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory, scheduler):
    """Source files, and a store with one dataset for each of INGEST_CASES."""
    directory = tmp_path_factory.mktemp("golden-entries")
    vertices, faces = create_torus()
    # Two adjacent components, because glue needs surfaces that face each other.
    vertices, faces = (
        np.vstack([vertices, vertices + np.array([0, 0, 1])]),
        np.vstack([faces, faces + len(vertices)]),
    )
    source = write_ply(directory / "tori.ply", vertices, faces, with_colours=True)
    labels = np.arange(len(vertices))
    label_files = {"tori.txt": labels, "tori.vts": labels + 1, "tori.sym.vts": labels[::-1] + 1}
    for file_name, values in (label_files | {"mirror.csv": labels[::-1]}).items():
        np.savetxt(directory / file_name, values, fmt="%d")
    write_class_table(directory / "table.csv", ["tori"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for dataset, options in INGEST_CASES.items():
            report = se.api.ingest(source, dataset, store=directory / "store", scheduler=scheduler, **options)
            assert not report.failures
    return directory


def describe_entry(entry):
    """The entry without its hashes and sizes. Extras and operators are keyed by their stored names."""
    return entry | {
        "shape": describe_object(entry["shape"]),
        "truth": entry["truth"] and describe_object(entry["truth"]),
        "extras": {name: describe_object(reference) for name, reference in entry["extras"].items()},
        "operators": {spec_string: set(stored) for spec_string, stored in entry["operators"].items()},
    }


def test_commit_matches_record(directory):
    ENTRIES.assert_matches("commit", get_key_paths(read_commit(directory / "store", "identity")))


@pytest.mark.parametrize("dataset", INGEST_CASES)
def test_file_entry_matches_record(dataset, directory):
    entry = read_entries(directory / "store", dataset)["tori"]
    surface = entry["operators"]["surface"]
    # Only the surface object has computed floating-point values, so all other hashes are pinned.
    actual = entry | {"operators": {"surface": surface | {"object": set(surface["object"])}}}
    ENTRIES.assert_matches(f"ingest {dataset}", actual)


def test_scan_entry_matches_record(directory, scheduler):
    source = write_depth_image(directory / "scan.npz")
    np.save(directory / "scan.npy", np.load(source)["depth"])
    np.savetxt(directory / "camera.txt", np.load(source)["intrinsics"])
    store, intrinsics = directory / "store", directory / "camera.txt"
    report = se.api.ingest(
        directory / "scan.npy", "scan", intrinsics=intrinsics, store=store, scheduler=scheduler
    )
    assert not report.failures
    entry = read_entries(store, "scan")["scan"]
    # The file contains computed floating-point values.
    del entry["origin"]["digest"]
    ENTRIES.assert_matches("ingest scan", describe_entry(entry))


def find_derivation_version(origin, parent):
    """The version for which format 1's derivation key equals `origin["key"]`; it is stored nowhere else."""
    objects = [
        parent["shape"],
        parent["truth"],
        parent["extras"].get("mirrored_truth"),
        parent["operators"]["surface"]["object"],
    ]
    inputs = [parent["placement"], *(reference and reference["hash"] for reference in objects)]
    arguments = [origin["parameters"], origin["seed"], origin["parent"]["shape"], origin["number"], inputs]
    for version in range(1, 100):
        content = json.dumps([origin["kind"], version, *arguments], sort_keys=True)
        if hashlib.sha256(content.encode()).hexdigest() == origin["key"]:
            return version
    return pytest.fail(f"the derivation key function changed: no version gives the key of {origin}")


@pytest.mark.parametrize(
    ("kind", "parent_dataset"), [*((kind, "identity") for kind in DERIVE_CASES), ("noise", "unlabelled")]
)
def test_derived_entry_matches_record(kind, parent_dataset, directory, scheduler):
    store, dataset = directory / "store", f"{kind}-{parent_dataset}"
    report = se.api.derive(
        kind, parent_dataset, dataset, store=store, scheduler=scheduler, **DERIVE_CASES[kind]
    )
    assert not report.failures
    ((name, entry),) = read_entries(store, dataset).items()
    version = find_derivation_version(entry["origin"], read_entries(store, parent_dataset)["tori"])
    # These depend on the time or on floating-point results.
    entry["origin"] |= {"key": "HASH"}
    assert entry["origin"]["parent"].pop("commit")
    entry["placement"] = get_key_paths(entry["placement"])
    actual = {"name": name, "version": version, "entry": describe_entry(entry)}
    ENTRIES.assert_matches(f"derive {kind} from {parent_dataset}", actual)
