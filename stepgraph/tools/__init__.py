"""Tools: what a model is told about a function, and how its arguments and its result are converted."""
