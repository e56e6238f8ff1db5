"""`roadsift study`."""

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Repeat a study of the VehicleMAE paper.")
