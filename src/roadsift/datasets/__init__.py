"""Benchmark formats into typed samples; submissions out."""
