"""Creating, deleting and listing branches."""

from ...store.store import StoreLike
from .refs import update_or_list_refs


def branch(
    dataset: str,
    name: str | None = None,
    *,
    delete: bool = False,
    force: bool = False,
    store: StoreLike = None,
) -> dict[str, str]:
    """Create, delete or list branches.

    Args:
        dataset: "NAME[@REF]", the commit that a new branch points to.
        name: The branch, or None to list all branches of the dataset.
        delete: Whether to delete the branch.
        force: Whether to move an existing branch, or to allow deleting main.
        store: The store that contains the dataset.

    Returns:
        The commit of each created, deleted or listed branch, by name.

    Raises:
        EngineError: If the branch exists and `force` is false, or is missing and `delete` is true.
    """
    return update_or_list_refs("branch", dataset, name, delete, force, store)
