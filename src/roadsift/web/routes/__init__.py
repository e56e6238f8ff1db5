"""The JSON API, a module for each subject. Docstrings here are its documentation."""
