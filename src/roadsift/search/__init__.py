"""Rank tracks by sentence, photo or likeness to another track."""
