"""The studies of the VehicleMAE paper: encoders down the side of a table, and tasks along its top."""
