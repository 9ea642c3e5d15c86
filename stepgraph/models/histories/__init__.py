"""Reading conversations as other libraries store them. Nothing is dropped: what cannot be kept is refused."""
