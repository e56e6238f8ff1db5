"""Read footage and run the models in other processes: a child of this one, or Ray actors."""
