"""The track type and the geometry of its boxes."""
