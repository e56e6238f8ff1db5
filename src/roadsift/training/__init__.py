"""One training loop, and a package for each task with its recipes, loss and evaluation."""
