"""The tables of LaTeX's notation."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _all(meaning: str, spellings: str) -> dict[str, str]:
    return dict.fromkeys(spellings.split(), meaning)


def _own(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


GREEK = _words(
    """alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa varkappa lambda mu nu
    xi pi varpi rho varrho sigma varsigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda
    Xi Pi Sigma Upsilon Phi Psi Omega ell hbar"""
)

MARKS = (
    _all("*", r"\cdot \times \ast \cdotp × · ⋅")
    | _all("-", "− –")
    | _all("/", r"\div \slash")
    | _all("=", r"\equiv \triangleq \coloneqq \eqqcolon \doteq \defeq \eqdef := =: == ≡")
    | _all("<=", r"\le \leq \leqslant \leqq ≤")
    | _all(">=", r"\ge \geq \geqslant \geqq ≥")
    | _all("!=", r"\ne \neq ≠")
    | _all("|", r"\vert \mid")
    | _all(r"\|", r"\Vert \parallel ‖")
    | _all(r"\to", r"\rightarrow \longrightarrow →")
    | _all(r"\top", r"\intercal \T \transpose ⊤")
    | _all(r"\frac", r"\tfrac \dfrac \cfrac \nicefrac \sfrac")
    | _all(r"\binom", r"\tbinom \dbinom")
    | _all(r"\dots", r"\ldots \cdots \dotsc \dotsb \dotsm \dotsi \vdots \ddots ... …")
    | _all(r"\\", r"\cr \newline")
    | _all(r"\quad", r"\qquad")
    | {r"\lt": "<", r"\gt": ">", r"\prime": "'", "′": "'", r"\colon": ":", "∞": r"\infty", "∈": r"\in"}
    | {r"\lbrace": r"\{", r"\rbrace": r"\}", r"\lbrack": "[", r"\rbrack": "]", "∫": r"\int", "∑": r"\sum"}
    | {"∏": r"\prod", "∂": r"\partial", "√": r"\sqrt", r"\circ": r"\odot", r"\intop": r"\int"}
)
"""One spelling for each sign."""
RELATIONS = {"=": "==", "<": "<", "<=": "<=", ">": ">", ">=": ">=", "!=": "!="}

SPACES = _words(r"\, \; \: \> ~ \enspace \thinspace \medspace \thickspace \hfill") | {"\\ ", "\\\n"}
IGNORED = _words(
    r"""$ \( \) \[ \] \! \displaystyle \textstyle \scriptstyle \limits \nolimits \nonumber \notag \middle
    \allowbreak \negthinspace \mathstrut \relax \qedhere \small \it \mathop \mathrel \mathbin \mathord
    \ensuremath \boxed \smash \lefteqn \mathclap \substack"""
)
IGNORED |= {f"\\{size}{side}" for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "r", "m")}
IGNORED_WITH_ARGUMENT = _words(
    r"""\label \tag \hspace \vspace \phantom \hphantom \vphantom \color \textcolor \stackrel \overset
    \intertext"""
)
DEFINITIONS = (r"\newcommand", r"\renewcommand", r"\providecommand", r"\def", r"\DeclareMathOperator")
BOLD = (r"\mathbf", r"\boldsymbol", r"\bm", r"\vec", r"\pmb", r"\textbf", r"\symbf", r"\mathbfit")
UPRIGHT = _words(r"\mathrm \operatorname \mathsf \mathit \mathtt \text \textrm \textit \textup \mbox")
UPRIGHT |= {r"\textnormal", r"\textsf", r"\textsc"}
DECORATIVE = (r"\mathbb", r"\mathcal", r"\mathscr", r"\mathds", r"\mathbbm", r"\mathfrak")
SWITCHES = {r"\bf": r"\mathbf", r"\rm": r"\mathrm", r"\sf": r"\mathsf", r"\cal": r"\mathcal"}
ACCENTS = _own("hat bar tilde check dot") | {"widehat": "hat", "overline": "bar", "widetilde": "tilde"}
CUSTOMARY = {  # Macros that many papers define, all in the same way.
    **{rf"\{name}": rf"\mathbb{{{name[0]}}}" for name in ("R", "RR", "Z", "ZZ", "E", "EE")},
    **dict.fromkeys((r"\dd", r"\diff", r"\dif", r"\ud", r"\rmd", r"\d"), r"\mathrm{d}"),
    r"\abs": r"\left|#1\right|",
    r"\norm": r"\left\|#1\right\|",
    r"\half": r"\frac12",
    r"\e": "e",
}

BRACKETS = {"(": ")", "[": "]", r"\{": r"\}", r"\langle": r"\rangle", r"\lfloor": r"\rfloor", "{": "}"}
BRACKETS |= {r"\lceil": r"\rceil", r"\lvert": r"\rvert", r"\lVert": r"\rVert"}
DISPLAYS = _words(
    """equation align aligned alignat alignedat flalign gather gathered multline multlined split eqnarray
    displaymath math subequations dmath"""
)
TABLES = ("cases", "dcases", "pmatrix", "bmatrix", "vmatrix", "matrix", "smallmatrix", "array")

OPEN_FUNCTIONS = (  # whose argument needs no brackets
    _own("exp log sin cos tan cot sec csc sinh cosh tanh coth sech csch erf erfc erfcx Ei det diag sign")
    | {f"{prefix}{name}": f"a{name}" for name in ("sin", "cos", "tan") for prefix in ("arc", "a")}
    | {f"{prefix}{name}h": f"a{name}h" for name in ("sin", "cos", "tan") for prefix in ("arc", "ar", "a")}
    | {"ln": "log", "sgn": "sign", "cosec": "csc", "Det": "det", "Re": "Re", "logdet": "logdet"}
    | _all("trace", "tr Tr trace")
)
CLOSED_FUNCTIONS = {"max": "Max", "min": "Min", "abs": "Abs", "Var": "Var", "var": "Var", "sqrt": "sqrt"}
CLOSED_FUNCTIONS |= _own("Li KL Entropy Expectation pdf Indicator Pr")
DISTRIBUTIONS = (
    _all("Normal", "Normal Norm Gaussian")
    | _all("Exponential", "Exp Expon")
    | _all("Poisson", "Poi Pois Po")
    | _all("Binomial", "Bin Binom")
    | _all("Bernoulli", "Ber Bern")
    | _all("Uniform", "U Unif")
    | _all("Gamma", "Ga Gam")
    | {"Dir": "Dirichlet", "Lap": "Laplace", "Be": "Beta", "Cat": "Categorical", "Mult": "Multinomial"}
    | {"Geom": "Geometric", "Lognormal": "LogNormal"}
)
"""Short names of distributions. Those of the model language are read as well."""
DECORATED = {"bbE": "Expectation", "calN": "Normal", "calU": "Uniform", "bbH": "Entropy", "calH": "Entropy"}
DECORATED |= {"bbV": "Var", "bbP": "Probability", "bb1": "Indicator", "bbI": "Indicator"}
CONDITION_WORDS = _words(
    "for if where when whenever with provided that given and all any every each such valid assuming"
)
UNREAD_WORDS = _words(
    """or nor not unless except otherwise else then iff implies so hence thus therefore since because but
    while as at on in is to of by"""
)
"""Words of a sentence, which must not pass for the names of variables."""

NOT_CLAIMS = {
    r"\approx": "An approximation is neither true nor false. Bound its error, as in |a - b| < 10^{-6}.",
    r"\propto": "Write the constant of proportion, or find it with normalise.",
    r"\dots": r"Write what the dots stand for with \sum or \prod.",
    r"\pm": "It makes two claims. Give each sign its own.",
    r"\mp": "It makes two claims. Give each sign its own.",
    r"\nabla": r"Write the derivative in one element, with \partial.",
    r"\oint": "Claims are about real numbers. Give the integral over a real variable.",
}
NOT_CLAIMS[r"\simeq"] = NOT_CLAIMS[r"\approx"]
