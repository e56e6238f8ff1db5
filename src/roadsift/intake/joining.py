"""Join the passes that run from one of a recorder's files into the next."""

from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline


def store_joins(store: Store, timeline: Timeline) -> None:
    """Look at the seams between files that have not been looked at yet."""
