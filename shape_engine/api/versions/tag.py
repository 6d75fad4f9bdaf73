"""Creating, deleting and listing tags."""

from ...store.store import StoreLike
from .refs import update_or_list_refs


def tag(
    dataset: str,
    name: str | None = None,
    *,
    delete: bool = False,
    force: bool = False,
    store: StoreLike = None,
) -> dict[str, str]:
    """Create, delete or list tags. A tag names one commit, which never expires.

    Args:
        dataset: "NAME[@REF]", the commit that a new tag points to.
        name: The tag, or None to list all tags of the dataset.
        delete: Whether to delete the tag.
        force: Whether to move an existing tag.
        store: The store that contains the dataset.

    Returns:
        The commit of each created, deleted or listed tag, by name.

    Raises:
        EngineError: If the tag exists and `force` is false, or is missing and `delete` is true.
    """
    return update_or_list_refs("tag", dataset, name, delete, force, store)
