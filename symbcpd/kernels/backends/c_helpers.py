"""The small functions and macros that printed C may call. A file holds only those that it uses."""

from string import Template

from symbcpd.kernels.backends.c_syntax import Syntax

_HELPERS = {
    "restrict": """#ifdef __cplusplus
#define restrict __restrict
#endif""",
    "WIDE": """/* Where it can, GCC also compiles such a function for AVX2, and chooses at run time. */
#if defined(__GLIBC__) && !defined(__UCLIBC__) && defined(__x86_64__) && !defined(__AVX2__) && \\
    defined(__OPTIMIZE__) && __GNUC__ >= 12
#define WIDE __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define WIDE
#endif""",
    "larger": "static $real larger($real a, $real b) { return a > b ? a : b; }",
    "smaller": "static $real smaller($real a, $real b) { return a < b ? a : b; }",
    "clamp": """/* An index out of range, such as a missing value's -1, stands for the last position. */
static int64_t clamp(int64_t index, int64_t last) { return index >= 0 && index < last ? index : last; }""",
    "whole": """/* Rounds toward zero; -1 for what no int64_t holds. */
static int64_t whole($real x) { return fabs$f(x) < 9e18$f ? (int64_t)x : -1; }""",
    "modulo": "static int64_t modulo(int64_t n, int64_t m) { return (n % m + m) % m; }",
    "exp_nonpositive": """/* exp(x) for x <= 0, which compilers can vectorise. Below 2^-1021 it may be 0. */
static inline double exp_nonpositive(double x)
{
    const double log_two = 0.6931471805599453, least = -1023 * log_two;
    /* x = n log(2) + r. Adding 1.5 * 2^52 rounds n, and with the bias of 1023 leaves the exponent of 2^n. */
    const double shifter = 6755399441055744.0 + 1023, bounded = x < least ? least : x;
    double power = bounded * (1 / log_two) + shifter;
    const double r = bounded - (power - shifter) * log_two, s = r * r;
    /* The Pade approximant of order 6 is (even + odd) / (even - odd). */
    const double even = 665280 + s * (75600 + s * (840 + s)), odd = r * (332640 + s * (10080 + s * 42));
    uint64_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits <<= 52;
    memcpy(&power, &bits, sizeof bits);
    return (even + odd) / (even - odd) * power;
}""",
    "log_add": """/* log(exp(a) + exp(b)). Equal infinities have no difference. */
static $real log_add($real a, $real b)
{
    return (a > b ? a : b) + log1p$f(exp$f(a == b ? 0 : -fabs$f(a - b)));
}""",
}


def headers(syntax: Syntax) -> list[str]:
    return ["#include <math.h>", *["#include <string.h>"] * ("exp_nonpositive" in syntax.helpers)]


def definitions(syntax: Syntax) -> list[list[str]]:
    """The paragraphs that define the constants and the helpers in use. Those of one line stand together."""
    used = (Template(text) for name, text in _HELPERS.items() if name in syntax.helpers)
    texts = [each.substitute(real=syntax.real, f=syntax.suffix).splitlines() for each in used]
    short = [line for each in texts if len(each) <= 2 for line in each]
    return [each for each in (syntax.constants, short, *(x for x in texts if len(x) > 2)) if each]
