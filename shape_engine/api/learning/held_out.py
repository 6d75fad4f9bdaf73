"""Evaluating a run only on shapes that were held out from it."""

from contextlib import suppress
from dataclasses import replace

from ...errors import EngineError
from ...evaluation.options import EvaluationOptions
from ...evaluation.result import EvaluationResult
from ...ops.core.label_spaces import LabelSpace, qualify_name
from ...store.dataset import Dataset
from ...store.lineage import LineageTracer
from ...store.splits import ResolvedDataset, format_names, get_split_names, log_omissions, resolve_dataset
from ...train.runs.provenance import Provenance, get_fingerprints, restore_datasets
from ...train.runs.run import Run
from ..runs import open_training_datasets


def evaluate_run(run: Run, dataset: Dataset, options: EvaluationOptions) -> EvaluationResult:
    """Score `run` on a split. For "train" or "all", the protocol counts the shapes that the run has used.

    Raises:
        EngineError: If any other split has a shape that the run was trained on, or the test split has one
            that it was validated on. A copy counts as the shape that it derives from.
    """
    provenance = _load_provenance(run, dataset)
    resolved = _resolve_dataset(run, dataset, provenance)
    log_omissions(resolved)
    if provenance is None:
        return run.evaluate(resolved, options)
    names = get_split_names(resolved, options.split)
    fingerprints, reference_digests = {}, {}
    for name, entry, lineage in LineageTracer([resolved.stored]).iter_lineages(resolved.stored):
        if not isinstance(fields := resolved.overrides.get(name, {}), str):
            reference_digests[fields.get("space", entry.space)] = lineage.reference_digest
            fingerprints[name] = get_fingerprints(entry, lineage)
    notes = ""
    for split, verb, used in ("train", "trained", provenance.train), ("val", "validated", provenance.val):
        overlap = [name for name in names if fingerprints[name] & used]
        if not overlap or split == options.split == "val":
            continue
        if options.split not in ("train", "all"):
            raise EngineError(
                f"the run was {verb} on {len(overlap)} of the {len(names)} shapes in the split "
                f"{options.split!r} of {dataset.name}, or on shapes with the same ancestor: "
                f'{format_names(overlap)}. Train it again on these splits, or use `split="all"`'
            )
        notes += f"; includes {len(overlap)} shapes that the run was {verb} on"
    result = _rename_label_space(run, provenance, reference_digests).evaluate(resolved, options)
    return replace(result, protocol=result.protocol + notes)


def _load_provenance(run: Run, dataset: Dataset) -> Provenance | None:
    """The recorded provenance, or else that of the run's commits if a store still has them."""
    if run.directory is not None and (provenance := Provenance.read(run.directory)):
        return provenance
    for store in dataset.store, None:
        with suppress(EngineError):
            datasets = restore_datasets(open_training_datasets(run.config, store), None)
            return Provenance.from_datasets(datasets, run.label_space)
    return None


def _resolve_dataset(run: Run, dataset: Dataset, provenance: Provenance | None) -> ResolvedDataset:
    """A commit that the run was trained on keeps the splits that it had then, even if it contains copies."""
    if provenance is not None and dataset.branch is None:
        for source, overrides in zip(run.config.sources, provenance.overrides, strict=False):
            if source.commit == dataset.commit:
                return ResolvedDataset(dataset, overrides)
    return resolve_dataset(dataset)


def _rename_label_space(run: Run, provenance: Provenance, digests: dict[str | None, str | None]) -> Run:
    """Give the run's label space the name that the dataset has for it, or else a name that it lacks."""
    if (space := LabelSpace.from_name(run.label_space)) is None or provenance.reference_digest is None:
        return run
    name = space.name
    if matches := [other for other, digest in digests.items() if digest == provenance.reference_digest]:
        name = min(filter(None, matches))
    elif any(other and other.reference == space.reference for other in map(LabelSpace.from_name, digests)):
        name = qualify_name(name, provenance.reference_digest)
    return replace(run, config=replace(run.config, label_space=name))
