"""Tables of vectors that are looked up by index."""

__all__: list[str] = []
