"""The five nodes of the tool loop, its gates, and `tool_loop`, which wires them."""
