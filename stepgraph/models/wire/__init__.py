"""What wire formats share: making a conversation valid, encoding it once, and reading replies. No I/O."""
