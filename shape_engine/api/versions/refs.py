"""The implementation that `tag` and `branch` share."""

from ...errors import UsageError
from ...store.ref_updates import remove_ref, set_ref
from ...store.refs import MAIN, RefKind, split_ref
from ...store.store import StoreLike, open_store


def update_or_list_refs(
    kind: RefKind, dataset: str, name: str | None, delete: bool, force: bool, store: StoreLike
) -> dict[str, str]:
    """Set, delete or list the refs of one `kind`, and return their commits by name. See `branch`."""
    store = open_store(store)
    if name is not None and not delete:
        target = store.dataset(dataset)
        set_ref(store, target.name, kind, name, target.commit, force=force)
        return {name: target.commit}
    dataset_name = store.require_dataset(split_ref(dataset)[0])
    if name is None:
        if delete:
            raise UsageError(f"`delete=True` needs the name of a {kind}")
        return store.list_refs(dataset_name, kind)
    if (kind, name) == ("branch", MAIN) and not force:
        raise UsageError(f"{MAIN} is the default branch of {dataset_name}; deleting it needs `force=True`")
    return {name: remove_ref(store, dataset_name, kind, name)}
