"""The largest inputs that keras_jump accepts. Anything larger is refused before it is allocated."""

MAX_SAMPLES = 2_000_000_000  # Ids are 32-bit integers.
MAX_CLASSES = 65_536
MAX_IMAGE_SIDE = 8_192


def check_limit(what: str, value: int, limit: int, remedy: str) -> None:
    if value > limit:
        raise ValueError(f"{what} is {value:,}, past the limit of {limit:,}. {remedy}")
