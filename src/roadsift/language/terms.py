"""Cut a sentence into terms: the longest known phrases, with typos mended."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from roadsift.language.vocabulary import PHRASES, Role


class Term(NamedTuple):
    text: str
    role: Role
    meaning: str = ""
    denied: bool = False


NOTHING = Term("", "then")
"""What stands before the first term and after the last."""

_WORD = re.compile(r"\d+\.\d+|[^\s!-/:-@\[-`{-~\u2010-\u2027]+|[.,;!?/&]")
_OPENINGS = {phrase[: hyphen.start()] for phrase in PHRASES for hyphen in re.finditer("-|$", phrase)}
_OFTEN_MISTYPED = (
    "white black silver green yellow orange brown purple maroon burgundy sedan truck pickup hatchback wagon minivan "
    "vehicle motorcycle motorbike bicycle lorry right straight turns turning stops stopped stopping waiting parked "
    "behind followed following follows towards camera street intersection driving drives through another without"
)
_REAL_WORDS = {"back", "tuck", "brow", "tuning", "sopping", "strait", "dives", "diving", "though", "pared", "sops"}


def _slips(word: str) -> Iterator[str]:
    """A letter dropped, doubled or swapped. A changed letter too often makes another word, as in "trunk"."""
    for at in range(1, len(word)):
        yield word[:at] + word[at + 1 :]
        yield word[:at] + word[at] + word[at:]
        yield word[: at - 1] + word[at] + word[at - 1] + word[at + 1 :]


_TYPOS = {
    slip: word
    for word in _OFTEN_MISTYPED.split()
    for slip in _slips(word)
    if slip not in _OPENINGS and slip not in _REAL_WORDS
} | dict(
    pair.split(":")
    for pair in "blu:blue bule:blue gery:grey gary:gray drak:dark dard:dark lfet:left lef:left lest:left rite:right "
    "trun:turn tunr:turn stpo:stop svu:suv suc:suv truch:truck sedam:sedan seden:sedan sadan:sedan busses:buses "
    "vechicle:vehicle vehical:vehicle followes:follows coupé:coupe".split()
)


def mended(word: str) -> str:
    return _TYPOS.get(word, word)


def terms_of(sentence: str) -> list[Term]:
    text = re.sub(r"n['\u2019]t\b", " not", unicodedata.normalize("NFKC", sentence).lower())
    text = re.sub(r"\b(it|that|there)['\u2019]s\b", r"\1 is", text)
    words = [mended(word) for word in _WORD.findall(re.sub(r"['\u2019]s\b", "", text))]
    terms, start = [], 0
    while start < len(words):
        term, length = _longest(words, start)
        terms.append(term)
        start += length
    return terms


def _longest(words: list[str], start: int) -> tuple[Term, int]:
    found = Term(words[start], "word"), 1
    for end in range(start + 1, len(words) + 1):
        phrase = "-".join(words[start:end])
        if phrase not in _OPENINGS:
            break
        # In "to the left lane", the side belongs to the lane.
        if phrase in PHRASES and not (end - start > 1 and _names_a_place(words[end - 1 : end + 2])):
            found = Term(" ".join(words[start:end]), *PHRASES[phrase]), end - start
    return found


def _names_a_place(words: list[str]) -> bool:
    return words[0] in ("left", "right") and any(
        PHRASES.get("-".join(words[:length]), ("",))[0] == "scene" for length in (2, 3)
    )
