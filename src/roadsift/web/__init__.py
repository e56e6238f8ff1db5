"""The page and its JSON API: a thin shell over `Library`."""
