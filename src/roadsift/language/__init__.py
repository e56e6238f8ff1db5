"""Read a sentence into what it asks of a vehicle."""
