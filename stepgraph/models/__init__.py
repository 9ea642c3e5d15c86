"""Chat models: messages, the `ChatModel` base, and the DashScope and OpenAI-compatible providers."""
