"""Whatever users keep in a state: which values cannot change, and how the others are copied and compared."""
