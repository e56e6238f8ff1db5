"""Re-identification by EVER (Khorramshahi et al. 2021)."""
