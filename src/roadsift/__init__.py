"""Find vehicles in recorded traffic video, by sentence or by photo."""
