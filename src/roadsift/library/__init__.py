"""`Library`, the Python API. It only joins the parts."""

from roadsift.library.core import Library

__all__ = ["Library"]
