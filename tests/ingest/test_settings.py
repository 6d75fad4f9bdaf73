import json

import pytest

from shape_engine.ingest.settings import IngestSettings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (IngestSettings(), "{}"),
        (IngestSettings(labels="vts", scale=2.0), '{"labels": "vts", "scale": 2.0}'),
        (
            IngestSettings(units="mm", max_vertices=500, intrinsics=(1.0, 2.0), symmetry="ab"),
            '{"units": "mm", "max_vertices": 500, "intrinsics": [1.0, 2.0], "symmetry": "ab"}',
        ),
    ],
)
def test_json_has_the_stored_keys_and_round_trips(settings, expected):
    assert json.dumps(settings.to_json()) == expected
    assert settings.to_json() == json.loads(expected)
    assert IngestSettings.from_json(json.loads(expected)) == settings


def test_unset_options_are_inherited_only_where_previous_settings_agree():
    previous = [IngestSettings(labels="txt", max_vertices=count) for count in (100, 200)]
    assert IngestSettings().fill_unset(previous) == IngestSettings(labels="txt")


def test_scale_and_units_are_overridden_together():
    assert IngestSettings(scale="area").fill_unset([IngestSettings(units="mm")]) == IngestSettings(
        scale="area"
    )


def test_labels_none_removes_labels_and_symmetry():
    previous = [IngestSettings(labels="txt", symmetry="ab")]
    assert IngestSettings(labels="none").fill_unset(previous) == IngestSettings()
