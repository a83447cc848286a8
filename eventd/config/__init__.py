"""The configuration: `load` reads the file, and the other modules say what each table holds."""
