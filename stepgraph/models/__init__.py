"""Chat models: messages, the `ChatModel` base, and the clients for DashScope, Anthropic and OpenAI's protocols."""
