"""Attribute recognition: several labels for each vehicle."""
