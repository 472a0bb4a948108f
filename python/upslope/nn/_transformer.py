"""The transformer's encoder and decoder."""

__all__: list[str] = []
