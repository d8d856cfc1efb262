"""Tables, from files and DataFrames."""
