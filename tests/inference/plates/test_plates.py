"""Models with plates, against enumeration, dense linear algebra and quadrature written here."""

import itertools
import math
from concurrent import futures

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import symbcpd as sc
from symbcpd.inference.plates import formulas

CROSSED = {"Student": {}, "Course": {}, "Grade": {"links": ["Student", "Course"]}}
NESTED = {"School": {}, "Student": {"links": ["School"]}, "Grade": {"links": ["Student"]}}
GROUPED = {"Group": {}, "Row": {"links": ["Group"]}}


def model(plates, parameters=None, **nodes):
    """Each node is (plate, parents, cpd), and perhaps its states."""
    keys = ("plate", "parents", "cpd", "states")
    layout = {
        name: {key: part for key, part in zip(keys, node, strict=False) if part}
        if isinstance(node, tuple)
        else node
        for name, node in nodes.items()
    }
    return sc.Model.from_dict({"plates": plates, "parameters": parameters or {}, "nodes": layout})


def ratings(students, courses, rows, seed=0):
    random = np.random.default_rng(seed)
    who, what = random.integers(students, size=rows), random.integers(courses, size=rows)
    score = 3 + random.normal(size=students)[who] - 0.7 * random.normal(size=courses)[what]
    names = [f"s{each}" for each in who]
    return pd.DataFrame({"Student": names, "Course": what, "Score": score + 0.4 * random.normal(size=rows)})


def dense(frame, average, ability_sd, difficulty_sd, noise):
    """The log-likelihood, and the abilities' means and sds, from the scores' covariance matrix."""
    students, courses = (
        np.eye(codes.max() + 1)[codes]
        for codes in (pd.factorize(frame[key])[0] for key in ("Student", "Course"))
    )
    seen = frame.Score.notna().to_numpy()
    students, courses, errors = students[seen], courses[seen], frame.Score.to_numpy()[seen] - average
    cov = (
        ability_sd**2 * students @ students.T
        + difficulty_sd**2 * courses @ courses.T
        + noise**2 * np.eye(seen.sum())
    )
    gain = np.linalg.solve(cov, ability_sd**2 * students).T
    loglik = -(np.linalg.slogdet(2 * np.pi * cov)[1] + errors @ np.linalg.solve(cov, errors)) / 2
    return loglik, gain @ errors, np.sqrt(ability_sd**2 * (1 - np.diag(gain @ students)))


@pytest.mark.parametrize("sizes", [(2, 2, 3), (30, 8, 90), (300, 200, 500), (150, 20, 500)])
def test_crossed_effects_equal_a_dense_calculation(sizes):
    frame, school = ratings(*sizes), sc.load("students-and-courses")
    frame.loc[1::7, "Score"] = np.nan
    loglik, mean, sd = dense(frame, 0, 1, 0.5, 0.3)
    found = school.query(["Ability", "Score"], evidence=frame)
    assert (found.guarantee, found.method) == ("exact", "sparse elimination")
    assert found["Ability"].members == list(frame.Student.unique())
    assert [found.loglik, school.loglik(frame)] == pytest.approx([loglik] * 2, abs=1e-9)
    assert found["Ability"].mean == pytest.approx(mean, abs=1e-9)
    assert found["Ability"].sd == pytest.approx(sd, abs=1e-9)
    assert list(found["Score"].sd > 0) == list(frame.Score.isna())


def test_the_fit_is_the_dense_maximum_with_its_standard_errors():
    frame = ratings(25, 8, 80)
    fit = sc.load("students-and-courses").fit(frame)
    best = optimize.minimize(lambda point: -dense(frame, *point)[0], [3, 1, 1, 0.5], method="BFGS")
    assert fit.converged
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert list(fit.values.values()) == pytest.approx(np.abs(best.x), abs=1e-3)
    assert fit.model.loglik(frame) == pytest.approx(fit.loglik, abs=1e-9)
    steps, point = 1e-4 * np.eye(4), np.abs(best.x)
    hessian = [
        [
            sum(s * t * dense(frame, *(point + s * a + t * b))[0] for s in (1, -1) for t in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    assert list(fit.stderr.values()) == pytest.approx(
        np.diag(np.linalg.inv(np.array(hessian) / -4e-8)) ** 0.5, rel=1e-2
    )
    assert fit.bic == pytest.approx(4 * math.log(80) - 2 * fit.loglik)
    assert "ability_sd" in str(fit)


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_a_fit_does_not_depend_on_the_units(scale):
    frame, school = ratings(25, 8, 80), sc.load("students-and-courses")
    found = school.fit(frame.assign(Score=frame.Score * scale))
    assert found.loglik + 80 * math.log(scale) == pytest.approx(school.fit(frame).loglik, abs=1e-5)


def test_more_data_compiles_nothing_more():
    school = sc.load("students-and-courses")
    school.fit(ratings(20, 10, 100))
    compiled = formulas._compiled.cache_info().misses
    fit = school.fit(ratings(600, 100, 5000))
    assert formulas._compiled.cache_info().misses == compiled
    assert fit.values["noise"] == pytest.approx(0.4, abs=0.02)


def test_slopes_inputs_and_parameters_of_members_are_fitted():
    random = np.random.default_rng(1)
    group, x, arm = np.repeat(np.arange(12), 6), random.normal(size=72), np.tile([0, 1], 36)
    y = random.normal(size=12)[group] * (1 + x) + arm + random.normal(size=72) * (1 + arm) / 2
    frame = {"Group": group, "Arm": arm, "x": x, "Y": y}
    slopes = model(
        GROUPED | {"Arm": {}, "Row": {"links": ["Group", "Arm"]}},
        {"b": 0, "shift": {"plate": "Arm", "value": 0}, "sd": {"plate": "Arm"}},
        U=("Group", [], "Normal(0, 1)"),
        x={"plate": "Row", "input": True},
        Y=("Row", ["U", "x"], "Normal(shift + U*(1 + b*x), sd)"),
    )

    def loss(point):
        load = 1 + point[0] * x
        cov = np.outer(load, load) * (group[:, None] == group) + np.diag(point[3:][arm] ** 2)
        return -stats.multivariate_normal(point[1:3][arm], cov).logpdf(y)

    fit, best = slopes.fit(frame), optimize.minimize(loss, [1, 0, 1, 0.5, 1])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert (fit.members["sd"], fit.dimension) == ([0, 1], 5)
    assert fit.model.parameters["sd"] == pytest.approx({"0": best.x[3], "1": best.x[4]}, abs=1e-3)
    assert fit.model.loglik(frame) == pytest.approx(fit.loglik)
    with pytest.raises(sc.Error, match="'shift' has no value for Arm 2"):
        fit.model.loglik(frame | {"Arm": arm + 1})


@st.composite
def finite_models(draw):
    """Binary classes in random plates, a long table, and the ground network: P(node = 1) given the others."""
    plates = draw(st.sampled_from([CROSSED, NESTED]))
    student = draw(st.lists(st.integers(0, 1), min_size=2, max_size=3))
    other = [draw(st.integers(0, 1)) for _ in student]
    keys = {"Student": student, "Grade": list(range(len(student))), "": [0] * len(student)}
    keys |= {"Course": other} if plates is CROSSED else {"School": [each * other[0] for each in student]}
    above = {"Grade": list(keys), "Student": ["Student", "School", ""]}
    frame, nodes, ground = {key: keys[key] for key in plates if key != "Grade"}, {}, {}
    for name in "ABCD":
        plate = draw(st.sampled_from(list(keys)))
        near = [each for each in nodes if nodes[each][0] in above.get(plate, [plate, ""])]
        below = [each for each in nodes if each not in near and plate in above.get(nodes[each][0], [""])]
        parents = [each for each in near if draw(st.booleans())]
        chances = [draw(st.integers(1, 9)) / 10 for _ in range(2 ** len(parents))]
        source = draw(st.sampled_from([None, *below]))
        function = draw(st.sampled_from([("mean", np.mean), ("max", max), ("sum", sum)]))
        divisor = f"(1 + {function[0]}({source}))" if source else "1"
        rows = [[f"1 - {each}/{divisor}", f"{each}/{divisor}"] for each in chances]
        nodes[name] = (plate, parents + [source] * bool(source), rows if parents else rows[0], 2)
        for row, member in enumerate(keys[plate]):
            own = [(each, keys[nodes[each][0]][row]) for each in parents]
            lower = keys[nodes[source][0]] if source else []
            many = {
                (source, each) for each, owner in zip(lower, keys[plate], strict=False) if owner == member
            }
            ground[name, member] = own, np.reshape(chances, [2] * len(own)), many, function[1]
        seen = {member: draw(st.sampled_from([0, 1, None])) for member in keys[plate]}
        frame |= {name: [seen[each] for each in keys[plate]]} if draw(st.booleans()) else {}
    return model(plates, **nodes), frame, ground, {name: keys[node[0]] for name, node in nodes.items()}


def check_against_enumeration(case):
    relational, frame, ground, members = case
    seen = {
        (name, key): x for name in members for key, x in zip(members[name], frame.get(name, ()), strict=False)
    }
    joint = {}
    for states in itertools.product(*([0, 1] if seen.get(key) is None else [seen[key]] for key in ground)):
        world, joint[states] = dict(zip(ground, states, strict=True)), 1
        for key, (own, chances, many, function) in ground.items():
            chance = chances[tuple(world[each] for each in own)] / (
                1 + function([world[each] for each in many] or [0])
            )
            joint[states] *= chance if world[key] else 1 - chance
    total, found = sum(joint.values()), relational.query(list("ABCD"), frame, backend="numpy")
    assert [found.loglik, relational.loglik(frame, backend="numpy")] == pytest.approx(
        [math.log(total)] * 2, abs=1e-12
    )
    names = {}
    for at, (name, member) in enumerate(ground):
        chance = sum(each for states, each in joint.items() if states[at]) / total
        is_single = found[name].probabilities.ndim == 1
        posterior = found[name] if is_single else found[name].at(found[name].members.index(member))
        assert posterior.probabilities[1] == pytest.approx(chance, abs=1e-12)
        names[name, member] = name if is_single else f"{name}[{member}]"
    unrolled, evidence = relational.unroll(frame), {names[key]: x for key, x in seen.items() if x is not None}
    assert set(unrolled) == set(names.values())
    assert unrolled.query([], evidence, backend="numpy").loglik == pytest.approx(math.log(total), abs=1e-12)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(finite_models())
def test_small_models_equal_enumeration(case):
    check_against_enumeration(case)


@pytest.mark.slow
@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(finite_models())
def test_many_small_models_equal_enumeration(case):
    check_against_enumeration(case)


def test_latent_classes_share_their_tables():
    classes = model(
        GROUPED,
        Kind=("Group", [], [0.5, 0.5], ["a", "b"]),
        Hit=("Row", ["Kind"], {"a": [0.6, 0.4], "b": [0.3, 0.7]}, ["no", "yes"]),
    )
    random = np.random.default_rng(2)
    hits = random.random((300, 6)) < np.where(random.random((300, 1)) < 0.3, 0.1, 0.8)
    frame, counts = (
        {"Group": np.repeat(range(300), 6), "Hit": np.where(hits, "yes", "no").ravel()},
        hits.sum(axis=1),
    )

    def loss(point):
        a, b = (p**counts * (1 - p) ** (6 - counts) for p in point[1:])
        return -np.log(point[0] * a + (1 - point[0]) * b).sum()

    fit, best = (
        classes.fit(frame, restarts=1),
        optimize.minimize(loss, [0.3, 0.1, 0.8], bounds=[(0.01, 0.99)] * 3),
    )
    assert (fit.loglik, fit.dimension) == (pytest.approx(-best.fun, abs=1e-5), 3)
    assert fit.values["Hit.cpd"][:, 1] == pytest.approx(best.x[1:], abs=1e-3)
    assert fit.model.loglik(frame) == pytest.approx(fit.loglik)


def test_a_poisson_random_intercept_agrees_with_quadrature():
    counts = model(
        GROUPED, {"b": 0, "s": 1}, U=("Group", [], "Normal(0, s)"), Y=("Row", ["U"], "Poisson(exp(b + U))")
    )
    random = np.random.default_rng(3)
    y = random.poisson(np.exp(1 + 0.8 * random.normal(size=(30, 1))), size=(30, 5))
    grid = np.linspace(-8, 8, 801)

    def loss(point):
        logs = stats.poisson.logpmf(y[..., None], np.exp(point[0] + point[1] * grid)).sum(axis=1)
        return -np.log(integrate.simpson(np.exp(logs) * stats.norm.pdf(grid), x=grid)).sum()

    fit, best = (
        counts.fit({"Group": np.repeat(range(30), 5), "Y": y.ravel()}),
        optimize.minimize(loss, [1, 0.8]),
    )
    assert (fit.loglik.guarantee, fit.converged) == ("estimated", True)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert list(fit.values.values()) == pytest.approx(best.x, abs=1e-4)


def test_a_gamma_frailty_has_its_conjugate_posterior():
    frailty = model(GROUPED, U=("Group", [], "Gamma(2, 3)"), Y=("Row", ["U"], "Poisson(U)"))
    found = frailty.query("U", {"Group": list("aab"), "Y": [4000, 4100, 0]})
    assert (found.method, found.guarantee) == ("quadrature", "estimated")
    assert found["U"].mean == pytest.approx([8102 / (2 + 1 / 3), 2 / (1 + 1 / 3)], rel=1e-8)


def test_a_posterior_with_two_peaks_keeps_both():
    squares = model(GROUPED, U=("Group", [], "Normal(0.1, 3)"), Y=("Row", ["U"], "Normal(U^2, 0.5)"))
    grid = np.linspace(-6, 6, 4001)
    whole = integrate.simpson(stats.norm.pdf(grid, 0.1, 3) * stats.norm.pdf(16, grid**2, 0.5), x=grid)
    assert squares.loglik({"Group": [1], "Y": [16]}, backend="numpy") == pytest.approx(
        math.log(whole), abs=1e-5
    )


def test_aggregates_of_observed_and_of_hidden_members():
    totals = model(
        GROUPED,
        X=("Row", [], "Normal(0, 1)"),
        Z=("Group", ["X"], "Normal(mean(X) + 2*sum(X) + count(X), 1)"),
    )
    frame = {"Group": ["t", "t", "u`"], "Z": [1, 1, 2]}
    hidden = stats.norm.logpdf([1, 2], [2, 1], np.sqrt([1 + 2 * 2.5**2, 1 + 3**2])).sum()
    assert totals.loglik(frame, backend="numpy") == pytest.approx(hidden)
    seen = stats.norm.logpdf([1, 2, 1, 3, -1], [2 + 8 + 2, -3 + 1, 0, 0, 0]).sum()
    assert totals.loglik(frame | {"X": [1, 3, -1]}) == pytest.approx(seen)


def test_a_fit_that_needs_the_ground_network_shares_parameters():
    means = model(GROUPED, {"m": 0}, X=("Row", [], "Normal(m, 1)"), Z=("Group", ["X"], "Normal(mean(X), 1)"))
    fit = means.fit({"Group": list("aab"), "Z": [1, 1, 4]}, backend="numpy")
    assert fit.values["m"] == pytest.approx((1 / 1.5 + 4 / 2) / (1 / 1.5 + 1 / 2), abs=1e-4)
    assert fit.model.parameters["m"] == pytest.approx(fit.values["m"])
    with pytest.raises(sc.LimitError, match=r"mean\(X\) reads nodes that are not observed.*past the limit"):
        means.fit({"Group": range(500), "Z": np.ones(500)})


def test_a_sample_follows_the_links_and_is_data():
    pupils = model(
        {"School": {"members": ["x", "y"]}, "Pupil": {"links": ["School"], "members": 2000}},
        {"m": {"plate": "School", "value": [0, 10]}},
        Level=("School", [], "Normal(m, 1)"),
        Passed=("Pupil", [], [0.25, 0.75], ["no", "yes"]),
        Mark=("Pupil", ["Level"], "Normal(Level, 2)"),
        Rate=("School", ["Passed"], 'Normal(count(Passed == "yes")/count(Passed), 0.001)'),
    )
    frame = pd.DataFrame(pupils.sample(seed=0, backend="numpy"))
    schools = frame.groupby("School")
    assert list(schools.Level.first()) == pytest.approx([0, 10], abs=4)
    assert ((frame.Mark - frame.Level).mean(), (frame.Mark - frame.Level).std()) == pytest.approx(
        (0, 2), abs=0.1
    )
    assert list(schools.Rate.first()) == pytest.approx(
        list((frame.Passed == "yes").groupby(frame.School).mean()), abs=0.005
    )
    assert pupils.query("Level", frame.drop(columns="Level"))["Level"].mean == pytest.approx(
        list(schools.Level.first()), abs=0.2
    )


def test_correlated_intercepts_and_slopes():
    slopes = model(
        GROUPED,
        {"S": [[1, 0.3], [0.3, 2]], "noise": 1},
        U=("Group", [], "MultivariateNormal([0, 0], S)"),
        x={"plate": "Row", "input": True},
        Y=("Row", ["U", "x"], "Normal(U[0] + U[1]*x, noise)"),
    )
    random = np.random.default_rng(4)
    group, x, u = np.repeat(range(15), 5), random.normal(size=75), random.normal(size=(15, 2))
    y = u[group, 0] + (u[group, 0] + u[group, 1]) * x + random.normal(size=75) / 2
    design, frame = np.column_stack([np.ones(75), x]), {"Group": group, "x": x, "Y": y}

    def loss(point):
        loads = design @ np.array([[point[0], 0], point[1:3]])
        cov = loads @ loads.T * (group[:, None] == group) + point[3] ** 2 * np.eye(75)
        return -stats.multivariate_normal(cov=cov).logpdf(y)

    cov = np.linalg.inv(np.linalg.inv([[1, 0.3], [0.3, 2]]) + design[:5].T @ design[:5])
    found = slopes.query("U", frame)["U"].at(0)
    assert (found.mean, found.cov) == (pytest.approx(cov @ design[:5].T @ y[:5]), pytest.approx(cov))
    fit = slopes.fit(frame)
    assert (fit.loglik, fit.dimension) == (
        pytest.approx(-optimize.minimize(loss, [1, 1, 1, 0.5]).fun, abs=1e-6),
        4,
    )
    assert fit.model.loglik(frame) == pytest.approx(fit.loglik)


def test_too_many_hidden_finite_members_in_an_aggregate_are_refused():
    votes = model(GROUPED, X=("Row", [], [0.5, 0.5], 2), Z=("Group", ["X"], "Normal(sum(X), 1)"))
    with pytest.raises(sc.LimitError, match="aggregates 30 finite nodes"):
        votes.loglik({"Group": [0] * 30, "Z": [3] * 30})


def test_the_rows_are_the_declared_members_of_a_plate_without_a_column():
    draws = model(
        {"Draw": {"members": ["x", "y", "z"]}}, M=("", [], "Normal(0, 1)"), Y=("Draw", ["M"], "Normal(M, 1)")
    )
    assert draws.query("M", {"Y": [1, 2, 3]})["M"].mean == pytest.approx(6 / 4)
    with pytest.raises(sc.DataError, match="no column 'Draw'"):
        draws.loglik({"Y": [1, 2]})


@pytest.mark.parametrize(
    ("prior", "sd"),
    [("LogNormal(0, 3)", stats.lognorm(3).std()), ("InverseGamma(2.2, 1)", stats.invgamma(2.2).std())],
)
def test_quadrature_reaches_the_tail_that_makes_the_variance(prior, sd):
    waits = model(GROUPED, U=("Group", [], prior), Y=("Row", ["U"], "Exponential(1/U)"))
    found = waits.query("U", {"Group": ["a", "b"], "Y": [None, 3]})
    assert found["U"].sd[0] == pytest.approx(sd, rel=1e-6)


def cut(peer, lo, hi):
    """The first two moments of a density between two ends, by Gauss-Legendre quadrature."""
    y, weights = np.polynomial.legendre.leggauss(200)
    y = lo + (hi - lo) * (y[:, None] + 1) / 2
    masses = weights[:, None] * peer(y)
    return [(masses * y**k).sum(axis=0) / masses.sum(axis=0) for k in (1, 2)]


@pytest.mark.parametrize(
    ("cpd", "moments"),
    [
        ("Truncated(Normal(U + X, 1), 0, oo)", lambda u: cut(stats.norm(u).pdf, 0, 25)),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (
                    "Truncated(Poisson(exp(2*(U + X))), 1, oo)",
                    lambda u: np.exp(2 * u) * np.array([u**0, 1 + np.exp(2 * u)]) / -np.expm1(-np.exp(2 * u)),
                ),
                ("Truncated(StudentT(3, U + X, 1), -1, 2)", lambda u: cut(stats.t(3, u).pdf, -1, 2)),
                (
                    "Mixture([0.3, 0.7], [Normal(1, 1), Truncated(Normal(U + X, 1), 0, 3)])",
                    lambda u: 0.3 * np.array([[1], [2]]) + 0.7 * np.array(cut(stats.norm(u).pdf, 0, 3)),
                ),
            ]
        ),
    ],
    ids=["normal", "poisson", "t", "mixture"],
)
def test_a_row_without_a_formula_for_its_mean_is_predicted_on_arrays(cpd, moments):
    mixed = model(
        GROUPED,
        U=("Group", [], "Normal(0, 1)"),
        X={"plate": "Row", "input": True},
        Z=("Row", ["U"], "Normal(U, 1)"),
        Y=("Row", ["U", "X"], cpd),
    )
    table = {"Group": [0, 0, *[1] * 3000], "X": [0, 1, *[1] * 3000], "Z": [2, None, *[None] * 3000]}
    found, z = mixed.query("Y", table)["Y"], np.linspace(-12, 12, 481)
    for row, (centre, sd) in enumerate([(1, 0.5**0.5), (2, 0.5**0.5), (1, 1), (1, 1)]):
        mean, square = (np.average(each, weights=stats.norm.pdf(z)) for each in moments(centre + sd * z))
        assert (found.mean[row], found.cov[row]) == pytest.approx((mean, square - mean**2), rel=1e-7)


@pytest.mark.parametrize(
    "pool", [futures.ThreadPoolExecutor, pytest.param(futures.ProcessPoolExecutor, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("options", [{}, pytest.param({"prior": 1}, marks=pytest.mark.slow)])
def test_an_executor_runs_the_starts_of_a_fit(pool, options):
    class Counting(pool):
        calls = 0

        def submit(self, *args):
            self.calls += 1
            return super().submit(*args)

    mixed = model(
        GROUPED, {"m": 0, "s": 1}, U=("Group", [], "Normal(m, 1)"), Y=("Row", ["U"], "Normal(U, s)")
    )
    table = {"Group": [0, 0, 1, 1, 2, 2], "Y": [1, 2, 4, 4.5, 0, 2]}
    with Counting(2) as executor:
        shared = mixed.fit(table, restarts=2, executor=executor, **options)
    assert executor.calls >= 3
    assert shared.values == mixed.fit(table, restarts=2, **options).values
    assert shared.values["m"] == pytest.approx(2.25, abs=1e-4)
    with pytest.raises(sc.Error, match="`executor` is 4"):
        mixed.fit(table, executor=4, **options)


def test_missing_values_below_a_random_intercept_are_predicted_past_the_ground_limit():
    mixed = model(
        GROUPED,
        U=("Group", [], "Normal(0, 2)"),
        Count=("Row", ["U"], "Poisson(exp(U))"),
        Pass=("Row", ["U"], ["1/(1 + exp(3*U))", "1/(1 + exp(-3*U))"], ["no", "yes"]),
    )
    table = {"Group": [0, 0, 1, *[2] * 1000], "Count": [4, None, None, *[1] * 1000]}
    found = mixed.query(["Count", "Pass"], table | {"Pass": [None, "no", *[None] * 1001]})
    u = np.linspace(-30, 30, 6001)
    prior, passes = stats.norm.pdf(u, 0, 2), 1 / (1 + np.exp(-3 * u))
    for row, weights in ((1, prior * stats.poisson.pmf(4, np.exp(u)) * (1 - passes)), (2, prior)):
        mean, square = (np.average(np.exp(k * u), weights=weights) for k in (1, 2))
        assert found["Count"].mean[row] == pytest.approx(mean, rel=1e-7)
        assert found["Count"].cov[row] == pytest.approx(mean + square - mean**2, rel=1e-7)
        chance = found["Pass"].probabilities[0 if row == 1 else row, 1]
        assert chance == pytest.approx(np.average(passes, weights=weights), abs=1e-7)
    assert (found["Count"].mean[0], found["Count"].sd[0], found["Pass"].probabilities[1, 0]) == (4, 0, 1)
    assert found.guarantee == "estimated"
