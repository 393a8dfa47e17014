"""log erfc as one function, on balls, boxes and series. Composing those of Arb fails on any wide box."""

from typing import Any

from flint import acb, arb, ctx

from symbcpd.quadrature.errors import Undefined

_ZERO, _FAR = arb(0), arb(64)


def on_ball(x: arb) -> arb:
    if not x > _FAR:
        return x.erfc().log()
    return (
        (x * x).hypgeom_u(0.5, 0.5) / arb.pi().sqrt()
    ).log() - x * x  # Tricomi's function has no exp(-x^2)


def box_square(z: acb) -> acb:
    """z^2, without the negative values that the product of a wide ball with itself would hold."""
    x, y = z.real, z.imag
    low, high, height = x.abs_lower(), x.abs_upper(), y.abs_upper()
    return acb((low * low - height * height).union(high * high), 2 * x * y)


def _within(size: arb) -> acb:
    return acb(size.union(_ZERO), arb(0, size))


def on_box(z: acb) -> tuple[acb, acb]:
    """Boxes that hold log erfc and its derivative on a wide box, where Arb's erfc would hold 0.

    Right of the imaginary axis, sqrt(pi) erfcx(z) is 1/(z + h), where Re h >= 0 and |h| <= 1/sqrt(pi). By its
    continued fraction, h is 1/(2 (z + k)), where Re k >= 0 and |k| <= 1/Re z.

    Left of it, erfc(z) is 2 - erfc(-z), which has no zero within 45 degrees or 1.5 of the real axis.
    """
    x, height, boxes = z.real, z.imag.abs_upper(), []
    if x < 0 and (size := (height * height - x.upper() ** 2).exp().upper()) < 1:  # which bounds erfc(-z)
        near = acb(arb(0, size), arb(0, size))
        return near + arb.const_log2(), near * 1.13
    if not x > 0:
        if not height <= 1.5:
            raise Undefined
        boxes.append((acb(arb(0.85, 0.9), arb(0, 1.4)), acb(arb(0, 2.3), arb(0, 2.3))))
    if x > 1:
        whole = z + _within(1 / (2 * x.lower()))
        return -box_square(z) - whole.log() - arb.pi().log() / 2, -2 * whole
    if not x < 0:
        z = acb(x.nonnegative_part(), z.imag)
        size = (z.abs_lower() - 0.57).max(arb(0.56)).log().union((z.abs_upper() + 0.57).log())
        value = -box_square(z) - acb(size + arb.pi().log() / 2, arb(0, 1.58))
        boxes.append((value, -2 * (z + acb(arb(0.29, 0.29), arb(0, 0.57)))))
    return boxes[0][0].union(boxes[-1][0]), boxes[0][1].union(boxes[-1][1])


def on_series(x: Any) -> Any:
    """By the equation g'' = -g' (g' + 2 z) of g = log erfc, from g and g' at the first coefficient."""
    z = x[0]
    value: Any
    slope: Any
    if z.imag.is_zero():  # both are monotone
        ends = z.real.lower(), z.real.upper()
        logs = list(map(on_ball, ends))
        slopes = [
            -2 * (-end * end - log).exp() / arb.pi().sqrt() for end, log in zip(ends, logs, strict=True)
        ]
        value, slope = logs[0].union(logs[1]), slopes[0].union(slopes[1])
    elif z.rad() * (z.abs_upper() + 1) < 1 / 16 and z.abs_upper() < 4 and z.erfc().real > 0:
        return x.erfc().log()
    else:
        value, slope = on_box(z)
    length, of_slope = min(x.prec, ctx.cap), [slope]
    if length == 1 or len(x) <= 1:
        return type(x)([value], prec=length)
    if length > 2 and z.real > 2 and z.rad() > 2.0**-20:  # the equation would cancel
        small = arb(0, 2 / z.real.lower() ** 2)  # g'' is -2 (z + h)/(z + k)
        of_slope.append(-2 * (1 + (small if isinstance(z, arb) else acb(small, small))))
    for k in range(len(of_slope) - 1, length - 2):
        square = sum(of_slope[j] * of_slope[k - j] for j in range(k + 1))
        of_slope.append(-(square + 2 * z * of_slope[k] + (2 * of_slope[k - 1] if k else 0)) / (k + 1))
    outer = type(x)([value, *(each / k for k, each in enumerate(of_slope, 1))], prec=length)
    return outer(type(x)([0, *x.coeffs()[1:]], prec=length))
