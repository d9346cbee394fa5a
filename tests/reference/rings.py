"""Products of polynomials in Python's own integers."""

_DIGIT_BYTES = 6  # holds a sum of 2048 products of 16-bit values


def convolve(a, b, q, ring):
    """Each polynomial becomes one integer, with a digit per coefficient, so one multiplication gives every sum."""
    n, q = len(a), int(q)
    x, y = (b"".join((int(c) % q).to_bytes(_DIGIT_BYTES, "little") for c in poly) for poly in (a, b))
    digits = (int.from_bytes(x, "little") * int.from_bytes(y, "little")).to_bytes(2 * n * _DIGIT_BYTES, "little")
    c = [int.from_bytes(digits[i : i + _DIGIT_BYTES], "little") for i in range(0, len(digits), _DIGIT_BYTES)]
    for k in range(2 * n - 2, n - 1, -1):
        c[k - n] += -c[k] if ring == "negacyclic" else c[k]
        if ring == "prime":
            c[k - n + 1] += c[k]
    return [value % q for value in c[:n]]
