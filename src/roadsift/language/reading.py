"""Find the colour and type that a sentence gives its subject."""

import re
from dataclasses import dataclass

_COLOURS = {
    **{name: name for name in "white black grey red blue green yellow orange brown purple pink".split()},
    **{"gray": "grey", "silver": "grey", "maroon": "red", "burgundy": "red", "navy": "blue", "violet": "purple"},
}
# Words that mean a type and no more.
_TYPES = {
    **dict.fromkeys(["bicycle", "cyclist", "pushbike", "cycle"], ("bicycle",)),
    **dict.fromkeys(["motorbike", "motorcycle", "motorcyclist", "motor bike", "motor cycle"], ("motorbike",)),
    **dict.fromkeys(["car", "automobile"], ("car",)),
    **dict.fromkeys(["pickup", "pickup truck", "pick up", "pick up truck", "ute"], ("pickup",)),
    **dict.fromkeys(["semi", "semi trailer", "semi trailer truck", "semi truck", "semitrailer"], ("semi-trailer",)),
    **dict.fromkeys(["articulated lorry", "articulated truck", "tractor trailer", "18 wheeler"], ("semi-trailer",)),
    **dict.fromkeys(["lorry", "hgv"], ("truck", "semi-trailer")),
    **{"van": ("van",), "bus": ("bus",), "truck": ("truck",), "bike": ("bicycle", "motorbike"), "vehicle": ()},
}
# Words that say more than their type, so the text model must hear them too.
_KINDS_OF = {
    **dict.fromkeys("sedan saloon hatchback coupe convertible suv estate wagon jeep taxi".split(), ("car",)),
    **dict.fromkeys(["minivan", "mpv"], ("car", "van")),
    **dict.fromkeys(["scooter", "moped"], ("motorbike",)),
    **dict.fromkeys(["coach", "double decker"], ("bus",)),
    **dict.fromkeys(["minibus", "mini bus"], ("van",)),
    **dict.fromkeys(["fire truck", "tanker", "tanker truck", "dump truck", "mixer truck"], ("truck", "semi-trailer")),
}
_NOUNS = _TYPES | _KINDS_OF
_FILLERS = set("a an the any all some one or colour color coloured colored find show me photo picture of".split())
# What follows these describes something else than the subject, or denies it.
_ENDS_SUBJECT = set("not no non without except with behind beside near next before after that which in on".split())

_SPELLINGS = {
    spelling: noun for noun in _NOUNS for spelling in (noun, noun + "s", noun + "es", re.sub("y$", "ies", noun))
}
_TERM = re.compile(rf"\b(?:{'|'.join(sorted(_SPELLINGS, key=len, reverse=True))})\b|\w+")


@dataclass(frozen=True)
class Reading:
    sentence: str
    colours: tuple[str, ...]
    """Any of these will do; none means that no colour is asked for."""
    types: tuple[str, ...]
    says_more: bool
    """Whether it has words that colour and type do not cover."""


def read(sentence: str) -> Reading:
    terms = _TERM.findall(re.sub(r"[-_\s]+", " ", sentence.lower()))
    colours: list[str] = []
    types: list[str] = []
    understood, named = 0, False
    for before, term in zip(["", *terms], terms, strict=False):
        noun = _SPELLINGS.get(term)
        if term in _ENDS_SUBJECT or (named and not noun and "or" not in (before, term)):
            break
        if noun:
            types, named = types + list(_NOUNS[noun]), True
        elif term in _COLOURS:
            colours.append(_COLOURS[term])
        understood += noun in _TYPES or term in _COLOURS or term in _FILLERS
    says_more = understood < len(terms) or not (named or colours)
    return Reading(sentence, tuple(dict.fromkeys(colours)), tuple(dict.fromkeys(types)), says_more)
