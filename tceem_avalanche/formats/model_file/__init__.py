"""The file that holds a model: its encoding, its schema and its migrations."""
