"""OpenAI Chat in, any native provider out. Only the canonical contracts pass between the two."""
