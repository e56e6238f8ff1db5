"""Fine-grained classification: one class for each vehicle."""
