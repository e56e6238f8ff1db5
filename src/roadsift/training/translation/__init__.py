"""Domain adaptation by CycleGAN (Zhu et al. 2017)."""
