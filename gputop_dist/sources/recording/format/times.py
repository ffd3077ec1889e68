"""Times are written as whole microseconds from their message's."""


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def seconds_of(time: int) -> float:
    if not -(10**15) < time < 10**17:
        raise ValueError("an absurd time")
    return time / 1e6
