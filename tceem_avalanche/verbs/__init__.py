"""The command line's verbs, as functions. A model is an ensemble, or the path of a saved one."""
