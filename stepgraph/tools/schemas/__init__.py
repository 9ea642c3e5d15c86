"""JSON Schema: reading its dialects, checking values against it, and the form that a model is shown."""
