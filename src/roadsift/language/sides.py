"""Tell where "left" and "right" name a side, and swap them there."""

import re

from roadsift.language.terms import mended

_OTHER = {"left": "right", "right": "left"}
_WORD = re.compile(r"(?:left|right)(?=wards?|most|hand)|[^\W_]+", re.IGNORECASE)
_LEADS_TO_A_SIDE = set("turn turns turning turned a the its to from or sharp hard slight slightly sharply".split())
_FOLLOWS_NO_SIDE = re.compile(
    r"(behind|after|before|next|beside|alongside|ahead|in front|through|past|away|now|there|the|a)\b"
)
_PLACE = re.compile(r"(at|in|on|by|outside|under)\b")
_NEAR = 40
"""How many characters on each hand tell what the word means."""


def names_a_side(before: str, after: str) -> bool:
    """It does in "turns right behind a bus", but not in "stops right behind a bus" or "left the car park"."""
    previous = "".join(re.findall("[a-z]+", before.lower())[-1:])
    following = re.sub(r"[\s_-]+", " ", after.lower()).strip()
    if following.startswith("of way") or (previous.startswith(("stop", "park", "wait")) and _PLACE.match(following)):
        return False
    return mended(previous) in _LEADS_TO_A_SIDE or not _FOLLOWS_NO_SIDE.match(following)


def mirrored(sentence: str) -> str:
    """The sentence that describes the same footage flipped from left to right."""

    def swap(match: re.Match[str]) -> str:
        word, (start, end) = match[0], match.span()
        other = _OTHER.get(mended(word.lower()))
        if not other or not names_a_side(sentence[max(0, start - _NEAR) : start], sentence[end : end + _NEAR]):
            return word
        return other.upper() if word.isupper() else other.title() if word[0].isupper() else other

    return _WORD.sub(swap, sentence)
