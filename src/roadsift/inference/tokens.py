"""Sentences as a text model's token numbers."""

import numpy as np
from tokenizers import Tokenizer

from roadsift.errors import UsageError

TEMPLATES = ("a photo of {}.", "a cctv image of {} seen from above.")
"""A phrase's vector is the mean over these captions, in search and in training alike."""


class Tokens:
    def __init__(self, tokenizer: Tokenizer, length: int, pad: int) -> None:
        self._tokenizer, self._length, self._pad = tokenizer, length, pad
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # so that "<eos>" in a sentence is only text

    def __call__(self, phrase: str, template: str = "{}") -> np.ndarray:
        """Padded to the model's length, and never cut."""
        try:
            phrase.encode()
        except UnicodeEncodeError:
            raise UsageError(f"The sentence that starts {phrase[:30]!a} is not valid UTF-8.") from None
        tokens = self._tokenizer.encode(template.format(phrase.lower())).ids
        if len(tokens) > self._length:
            raise UsageError(
                f"The sentence that starts '{phrase[:30]}' is longer than the model can read. "
                "Shorten it, or give it as several sentences."
            )
        return np.array(tokens + [self._pad] * (self._length - len(tokens)), np.int64)
