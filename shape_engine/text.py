"""Users' text, made safe to show."""


def escape_control_characters(text: str) -> str:
    """Text from a file or a store, with control characters spelled out instead of acted on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
