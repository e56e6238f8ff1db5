"""Run a model fast: OpenVINO on a CPU, PyTorch on CUDA."""
