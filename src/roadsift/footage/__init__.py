"""Footage as people bring it: find files, name cameras, read clocks, decode video and pictures."""
