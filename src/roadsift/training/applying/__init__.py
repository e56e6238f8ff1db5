"""Put a trained model to work: predict, explain and export."""
