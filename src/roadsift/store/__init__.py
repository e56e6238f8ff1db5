"""The library on disk. The only code that knows LanceDB."""
