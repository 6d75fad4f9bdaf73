"""Creating, moving and removing branches and tags."""

from ..errors import NotFoundError, suggest
from .errors import ConflictError
from .refs import Ref, RefKind
from .repository import Repository


def set_ref(
    store: Repository, dataset: str, kind: RefKind, name: str, commit: str, *, force: bool = False
) -> None:
    """Point the branch or tag `name` of `dataset` at the hash `commit`.

    Raises:
        ConflictError: If the ref points at another commit and `force` is False.
        NotFoundError: If `commit` has expired or been collected.
        UsageError: If `name` is invalid, or belongs to a ref of the other kind.
    """
    ref = Ref(store.backend, dataset, kind, name)
    ref.validate_name()
    with store.create_lease() as lease:
        store.claim_commit(dataset, commit, lease)
        for state in ref.retry_with_backoff(ignore_corruption=force):
            if state.commit not in (None, commit) and not force:
                raise ConflictError(f"the {kind} {ref} exists already, at {state.commit:.12}")
            if state.commit == commit or ref.try_update(state, commit):
                return


def remove_ref(store: Repository, dataset: str, kind: RefKind, name: str) -> str:
    """Remove the branch or tag `name` of `dataset`.

    Returns:
        The hash of its commit, which stays readable until it is collected.

    Raises:
        NotFoundError: If the ref does not exist.
    """
    ref = Ref(store.backend, dataset, kind, name)
    for state in ref.retry_with_backoff():
        if state.commit is None:
            break
        if ref.try_update(state, None):
            return state.commit
    hint = suggest(name, store.list_refs(dataset, kind))
    raise NotFoundError(f"the dataset {dataset} has no {kind} {name!r}. {hint}")
