"""Whole numbers rounded to multiples and to powers of two, on the host."""


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def power_of_two_from(least: int) -> int:
    """The first that is no less."""
    return 1 << max(least - 1, 0).bit_length()


def power_of_two_up_to(most: int) -> int:
    """The last that is no greater."""
    return 1 << most.bit_length() - 1
