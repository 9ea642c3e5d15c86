"""Chat front ends: `chats` acts on a request, `reply` follows the answer, and each protocol only translates."""
