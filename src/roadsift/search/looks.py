"""Score a look: colour and type by each track's probabilities, and other words by the text model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from roadsift.inference.engine import Engine
from roadsift.inference.tokens import TEMPLATES
from roadsift.language.looks import Look
from roadsift.search.ranking import Part, log_logistic
from roadsift.store.timeline import Timeline
from roadsift.tracks.labels import COLOURS, TYPES
from roadsift.tracks.turns import logistic

# A phrase must fit a track better than these do. Raw cosines favour whatever is blurred.
RIVALS = [
    *("a bicycle", "a motorbike", "a car", "a van", "a pickup truck", "a bus", "a truck", "a semi-trailer truck"),
    *("a vehicle", "something blurry", "an object", "a road"),
]
_ONE_TEMPLATE = TEMPLATES[-1:]
SURE = 0.88
"""Of hundreds of tracks without a colour or type, the likeliest seldom gets a higher probability for it."""
_LEAD = 3.0
"""The logits by which a phrase beats the rivals when it is as likely to fit as not."""
_LEAD_OF_THE_DENIED = 0.0
_SOFTNESS = 1.5
"""The text model is surer than it should be, by this factor."""
_DOUBT = 0.02
"""The chance that a colour or a type is wrong, however sure it seems."""
_BESIDE_WORDS = 0.3
"""The weight of a colour when the text model hears it too."""
_UNKNOWN_COLOUR = 0.2
# When there are no more of a type, its nearest kin are the next best thing.
_KIN = {"truck": ("semi-trailer", 0.3), "semi-trailer": ("truck", 0.05), "bus": ("van", 0.02)}
# Light and cameras turn each of these colours into the other.
_KIN_COLOURS = {
    ("red", "pink"): 0.3,
    **dict.fromkeys([("red", "orange"), ("red", "purple"), ("red", "brown"), ("pink", "purple")], 0.15),
    **dict.fromkeys([("blue", "purple"), ("yellow", "orange"), ("orange", "brown")], 0.15),
    **dict.fromkeys([("white", "grey"), ("grey", "black")], 0.1),
    **dict.fromkeys([("blue", "black"), ("blue", "grey"), ("blue", "green"), ("brown", "grey")], 0.05),
}


def prepare_rivals(engine: Engine) -> None:
    """Embed them in each way that `leads` will ask for, once on each machine."""
    for templates in (TEMPLATES, _ONE_TEMPLATE):
        engine.text.embed_fixed(RIVALS, templates)


def leads(looks: Iterable[Look], timeline: Timeline, engine: Engine) -> dict[str, np.ndarray]:
    """The logits by which each phrase of some looks beats the rivals, for each slot. One pass serves them all."""
    phrases = list(dict.fromkeys(one for look in looks for one in [look.phrase] * look.says_more + [*look.without]))
    if not phrases:
        return {}
    # The text model takes most of a search's time, so several phrases get one caption each.
    text, templates = engine.text, TEMPLATES if len(phrases) == 1 else _ONE_TEMPLATE
    queries, vectors = text.scale * text.embed(phrases, templates), timeline.vectors("look")
    rivals = text.scale * text.embed_fixed(RIVALS, templates)
    bar = timeline.derived(f"rivals in {templates}", 0, lambda slots: (vectors[slots] @ rivals.T).max(1))
    return dict(zip(phrases, vectors.times(queries)[:, : timeline.size] - bar, strict=True))


def look_parts(look: Look, colours: np.ndarray, types: np.ndarray, leads: dict[str, np.ndarray]) -> Iterator[Part]:
    """`colours` and `types` hold each track's probabilities."""
    words = worded(f'"{look.phrase}"', (leads[look.phrase] - _LEAD) / _SOFTNESS) if look.says_more else None
    if look.colours:
        weight = _BESIDE_WORDS if words else 1.0
        is_known = _share(colours, COLOURS, COLOURS) > 0
        fit = np.where(is_known, colours @ _colour_weights(look.colours), np.float32(_UNKNOWN_COLOUR))
        yield _probable(" or ".join(look.colours), fit, weight, _share(colours, COLOURS, look.colours) < SURE)
    if look.types:
        fit = type_fit(look.types, types)
        # Where the words fit well, they outrank the type: a Chevrolet Tahoe may have been taken for a pickup.
        doubt = 1 - words.fit if words else 1.0
        yield _probable(" or ".join(look.types), fit, doubt, (fit < SURE) & (doubt > 0.5))
    if words:
        # With a type to vouch for it, a hit need only beat the rivals.
        yield replace(words, weak=leads[look.phrase] < 0) if look.types else words
    for denied, probabilities, names in ((look.not_colours, colours, COLOURS), (look.not_types, types, TYPES)):
        if denied:
            # Without a colour, as in infrared, it may be either.
            is_known = _share(probabilities, names, names) > 0
            fit = np.where(is_known, 1 - _share(probabilities, names, denied), np.float32(0.4)).clip(0)
            yield _probable(f"not {' or '.join(denied)}", fit, 1.0, fit < 0.5)
    for phrase in look.without:
        yield worded(f'not "{phrase}"', _LEAD_OF_THE_DENIED - leads[phrase])


def type_fit(wanted: Sequence[str], types: np.ndarray) -> np.ndarray:
    kin = dict(_KIN[name] for name in wanted if name in _KIN)
    return types @ np.array([1.0 if name in wanted else kin.get(name, 0.0) for name in TYPES], np.float32)


def any_vehicle(types: np.ndarray) -> Part:
    fit = _share(types, TYPES, TYPES)
    return _probable("a vehicle", fit, 1.0, np.zeros(len(fit), bool))


def worded(name: str, logits: np.ndarray) -> Part:
    return Part(name, logistic(logits), log_logistic(logits), logits < 0)


def _probable(name: str, fit: np.ndarray, weight: np.ndarray | float, weak: np.ndarray) -> Part:
    return Part(name, fit, weight * np.log(_DOUBT + (1 - _DOUBT) * fit.astype(float).clip(max=1)), weak)


def _share(probabilities: np.ndarray, names: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    return probabilities @ np.isin(names, wanted).astype(np.float32)


def _colour_weights(wanted: Sequence[str]) -> np.ndarray:
    """How much each of COLOURS counts towards any of those wanted."""
    kinship = np.eye(len(COLOURS), dtype=np.float32)
    for pair, weight in _KIN_COLOURS.items():
        one, other = map(COLOURS.index, pair)
        kinship[one, other] = kinship[other, one] = weight
    return kinship[np.isin(COLOURS, wanted)].max(0)
