"""The most that a search takes, whether it comes from the command line, from Python or over HTTP."""

MOST_HITS = 100_000
MOST_SENTENCES = 20
MOST_CHARACTERS = 1000
"""Of a sentence, an id or a filter's value."""
MOST_MARKS = 1000
MOST_NAMES = 10_000
"""In one filter."""
