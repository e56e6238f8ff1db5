"""The colours and types that a track can have. Stored probabilities are in this order."""

COLOURS = ("white", "black", "grey", "red", "blue", "green", "yellow", "orange", "brown", "purple", "pink")
TYPES = ("bicycle", "motorbike", "car", "van", "pickup", "bus", "truck", "semi-trailer")
UNKNOWN = "unknown"
NAMES = {"colour": (*COLOURS, UNKNOWN), "type": TYPES}
