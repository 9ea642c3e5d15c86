"""A state class: its fields, their reducers, the copies that user code gets, and the change between two values."""
