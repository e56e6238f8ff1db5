"""Journeys across cameras and counts over lines, from stored tracks."""
