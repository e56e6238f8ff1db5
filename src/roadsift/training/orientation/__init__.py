"""Key points and orientation (Khorramshahi et al. 2019)."""
