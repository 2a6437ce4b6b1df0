"""respgate serves the OpenAI Responses API in front of any model server."""
