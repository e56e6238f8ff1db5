"""Part segmentation (SETR)."""
