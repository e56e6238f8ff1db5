"""The commands that take a trained model."""

import typer

app = typer.Typer(rich_markup_mode=None)
