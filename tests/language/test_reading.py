import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadsift.language.reading import read
from roadsift.tracks.labels import COLOURS, TYPES


@pytest.mark.parametrize(
    ("sentence", "colours", "types", "says_more"),
    [
        ("a red bus", "red", "bus", False),
        ("  Red  BUSES! ", "red", "bus", False),
        ("a silver pick-up truck", "grey", "pickup", False),
        ("a semi-trailer truck", "", "semi-trailer", False),
        ("white or gray lorries", "white grey", "truck semi-trailer", False),
        ("a van or a pickup", "", "van pickup", False),
        ("a black taxi", "black", "car", True),
        ("a sedan behind a red truck", "", "car", True),
        ("a white van with a blue stripe", "white", "van", True),
        ("not white", "", "", True),
        ("a sandwich", "", "", True),
        ("a vehicle", "", "", False),
    ],
)
def test_colour_and_type_are_those_of_the_subject(sentence, colours, types, says_more):
    reading = read(sentence)
    assert (reading.colours, reading.types, reading.says_more) == (
        tuple(colours.split()),
        tuple(types.split()),
        says_more,
    )


@given(st.lists(st.text() | st.sampled_from(["red", "navy", "bus", "hgv", "or", "not", "double-decker"])))
def test_any_text_is_read_into_known_labels(words):
    reading = read(" ".join(words))
    assert set(reading.colours) <= set(COLOURS)
    assert set(reading.types) <= set(TYPES)
