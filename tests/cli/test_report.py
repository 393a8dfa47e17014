import json
import re
import tomllib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import mpmath
import pytest

import symbcpd as sc
from symbcpd.cli.main import main

ROOT = "sqrt(0.001)"


def variant(tmp_path, name, node, cpd):
    layout = sc.load(name).to_dict()
    layout["nodes"][node]["cpd"] = cpd
    sc.Model.from_dict(layout).save(tmp_path / "variant.toml")
    return str(tmp_path / "variant.toml")


@pytest.mark.parametrize(
    ("name", "node", "cpd", "width", "given", "expected"),
    [
        ("paper-1", "X", None, "0.001", {}, "4.50046807144529290982768693820e-1737179"),
        ("paper-1", "X", None, "0.5", {}, "4.28344999955204782919516371934e-8"),
        ("paper-1", "X", None, "1", {}, "5.13180034730274879662726555933e-3"),
        ("paper-2", "V", None, "0.1", {"U": 1}, "2.97606078081666877036660862773e-45"),
        ("paper-2", "V", None, "0.1", {"U": 2}, "3.54292950097222472662674148572e-45"),
        ("paper-3", "X", None, "0.001", {"Y": 1}, "3.97599954914667194350329474807e-27794847"),
        ("paper-4", "Y", None, ROOT, {"X": 1}, "2.25527633426104365311435637441e-428"),
        ("paper-5", "Z", None, ROOT, {"U": 2, "Y": 0.3}, "2.25527633426104365311435637441e-428"),
        ("paper-4", "Y", None, "0.25", {"X": 1}, "1.38489764887562158203280892999e-4"),
        ("paper-4", "Y", None, "0.5", {"X": 2}, "1.08943126732214105381515537897e-1"),
        ("paper-5", "Z_nonlinear", None, ROOT, {"U": 1, "Y": 2}, "6.58110613517621931197029067639e-437"),
        (
            "paper-4",
            "Y",
            ["Normal(-15, 1)", "Normal(15, 1)"],
            ROOT,
            {"X": 1},
            "3.20208824150074215097896145275e-219",
        ),
        (
            "paper-4",
            "Y",
            ["Normal(-2, 1)", "Normal(2, 0.5)"],
            ROOT,
            {"X": 2},
            "6.98247273967257929021999125699e-257",
        ),
        ("paper-1", "X", [0, 1], "0.001", {}, "1.08690977949155899055911317736e-868589"),
    ],
)
def test_the_command_prints_every_digit_of_the_known_divergences(
    name, node, cpd, width, given, expected, tmp_path, capsys
):
    source = name if cpd is None else variant(tmp_path, name, node, cpd)
    command = [
        "report",
        source,
        "--node",
        node,
        "--width",
        width,
        *(f"--given={k}={v}" for k, v in given.items()),
    ]
    assert main([*command, "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["nodes"][node]["kl"]
    with mpmath.workdps(40):
        assert mpmath.mpf(found["value"]) == mpmath.mpf(expected)
    assert main(command) == 0
    assert found["value"] in capsys.readouterr().out


def test_the_report_holds_all_eight_cases_proved(capsys):
    assert main(["report", "eight-cases", "--json", "--digits", "12"]) == 0
    nodes = json.loads(capsys.readouterr().out)["nodes"].values()
    assert len({node["case"] for node in nodes}) == 8
    assert {(node["verdict"], node["proof"]["verdict"]) for node in nodes} == {("proved", "proved")}
    assert all(0 <= mpmath.mpf(each["value"]) < 1e-30 for node in nodes for each in node["kl"])


def test_a_dynamic_models_report_has_its_recursions(capsys):
    assert main(["report", "umbrella"]) == 0
    printed = capsys.readouterr().out
    assert "alpha(t, Rain) = " in printed
    assert "beta(t - 1, Rain[t-1]) = " in printed


def test_a_wrong_coefficient_is_refuted_and_its_error_shown(capsys):
    assert main(["report", "--width", "0.001", "paper-1", "--coefficient", "2.5*width", "--json"]) == 0
    node = json.loads(capsys.readouterr().out)["nodes"]["X"]
    assert node["proof"]["verdict"] == "refuted"
    assert float(node["error"]) == pytest.approx(0.7 * (1 - 0.997355701003581694849865), rel=1e-12)


def test_a_sweep_with_certified_bounds(capsys):
    assert main(["report", "paper-4", "--width", "0.25,0.5", "--certify", "--json", "--digits", "20"]) == 0
    sweep = json.loads(capsys.readouterr().out)["nodes"]["Y"]["sweep"]
    assert [each["width"] for each in sweep] == ["1/4", "1/2"]
    with mpmath.workdps(40):
        lower, upper = (mpmath.mpf(sweep[1]["kl"][0][end]) for end in ("lower", "upper"))
        assert lower < mpmath.mpf("1.08943126732214105381515537897e-1") < upper < lower + 1e-20


def test_a_figure_that_needs_a_value_does_not_cost_the_others(capsys, tmp_path):
    layout = sc.load("umbrella").with_parameters(stay=None).to_dict()
    layout["nodes"]["Wet"] = {"parents": ["Rain"], "cpd": ["Gamma(stay, 1)", "Gamma(2, 1)"]}
    nodes = sc.Model.from_dict(layout).report(width=1).to_dict()["nodes"]
    assert "stay" in nodes["Wet"]["kl"][0]["reason"]
    assert float(nodes["Umbrella"]["kl"][0]["value"]) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["umbrela"], "Did you mean 'umbrella'"),
        (["umbrella", "--digits", "0"], "digits"),
        (["umbrella", "--width", "0"], "positive"),
        (["umbrella", "--node", "rain"], "Did you mean 'Rain'"),
        (["umbrella", "--given", "Rain=maybe"], "no state"),
        (["umbrella", "--given", "Sun=yes"], "no node's parent"),
        (["umbrella", "--observed", "Sun"], "Sun"),
        (["paper-3", "--given", "Y=high"], "'Y'"),
        (["umbrella", "-o", "report.docx"], ".html"),
        (["umbrella", "--show", "proof"], "Did you mean 'proofs'"),
        (["umbrella", "--tolerance", "0"], "tolerance"),
        (["paper-1", "--steps", "3"], "static"),
        ([], "no model"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(arguments, message, capsys):
    assert main(["report", *arguments]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_examples_are_listed_and_printed(capsys):
    assert main(["examples", "--json"]) == 0
    assert {"umbrella", "eight-cases", "paper-5"} <= set(json.loads(capsys.readouterr().out))
    assert main(["examples", "umbrella"]) == 0
    assert tomllib.loads(capsys.readouterr().out)["title"] == "Umbrella world"


def test_the_widest_bump_meets_the_limit_and_a_wider_one_does_not(capsys):
    assert main(["report", "paper-2", "--max-kl", "1e-12", "--json"]) == 0
    width = float(json.loads(capsys.readouterr().out)["nodes"]["V"]["widest"])

    def largest(width):
        return max(sc.unify(sc.load("paper-2"), "V", width).kl({"U": u}).value for u in (1, 2))

    assert largest(width) <= 1e-12 < largest(width * 1.001)


@pytest.mark.parametrize(
    ("given", "ending"),
    [
        ([], "0.13451, for all values of Y, U. That is a bound"),
        (["--given", "Y=2"], "for Y = 2, U = 1; Y = 2, U = 2."),
    ],
)
def test_the_widest_bump_says_for_which_parent_values(given, ending, capsys):
    assert (
        main(["report", "paper-5", "--node", "Z_nonlinear", "--max-kl", "1e-12", "--digits", "5", *given])
        == 0
    )
    assert ending in " ".join(capsys.readouterr().out.split())


def test_the_summary_covers_every_width_of_a_sweep():
    text = str(sc.load("paper-4").report(width=[0.1, 0.5], digits=5))
    assert re.search(r"Y +0\.1 .* yes .*\n +Y +0\.5 .* no +0\.11649 +0\.109\n", text)


def test_a_width_that_is_too_wide_heads_the_report():
    report = sc.load("paper-1").report(width=5)
    head = str(report).partition("Beside the paper")[0]
    assert "too wide for X. At the width 5, the UCPD of X is off by 0.646." in head
    assert "proved" not in head
    node = report.to_dict()["nodes"]["X"]
    assert (node["safe"], node["error_bound"]) == (False, "0.647")  # 0.7 exp(-2/25) is 0.6462
    safe = float(node["safe_width"])
    assert mpmath.exp(-2 / safe**2) <= 1e-16 < mpmath.exp(-2 / (safe * 1.001) ** 2)
    assert "≤ 0.647 (proved)" in str(report)
    assert sc.load("paper-1").report(width=0.5, tolerance=1e-3).to_dict()["nodes"]["X"]["safe"]


@pytest.mark.parametrize("options", [{}, {"scale": "mass"}, {"coefficient": "2*width"}])
def test_the_bound_on_the_whole_sum_holds(options):
    nodes = (
        sc.load("eight-cases")
        .report(width=0.6, digits=3, rows=1, nodes=["Sky", "Heat"], **options)
        .to_dict()["nodes"]
    )
    for node in nodes.values():
        assert float(node["error"]) <= float(node["error_bound"]) < 10 * float(node["error"])


def test_the_report_bounds_posteriors_and_finds_a_width_for_them(capsys):
    assert (
        main(
            [
                "report",
                "paper-4",
                "--max-error",
                "1e-9",
                "--min-probability",
                "1e-3",
                "--width",
                "0.2",
                "--json",
            ]
        )
        == 0
    )
    found, model = json.loads(capsys.readouterr().out), sc.load("paper-4")
    assert sc.unify(model, width=0.2).posterior_error("X", {"Y": -5}).value < float(
        found["posterior_bound"]["value"]
    )
    assert sc.unify(model, width=found["widest"]).posterior_error("X", {"Y": -5}).value < 1e-9


def test_the_papers_figures_stand_beside_ours(tmp_path):
    sc.load("paper-4").save(tmp_path / "copy.toml")
    lines = sc.load(tmp_path / "copy.toml").report(digits=3).to_dict()["paper"]["Y"]
    found = {line["quantity"]: (line["printed"], line["at_their_width"]) for line in lines}
    assert found["α"] == ("0.079", "2.50663")
    assert found["KL at X = 1"] == ("7.6719e-16", "2.25528e-428")
    assert "paper" not in sc.load(variant(tmp_path, "paper-1", "X", [0, 1])).report(digits=3).to_dict()


def test_equal_rows_are_shown_once():
    assert str(sc.load("paper-5").report(nodes="Z", digits=8)).count("1.2861045e-56") == 1


def test_what_was_not_asked_for_is_left_out():
    model = sc.load("umbrella")
    whole, one = str(model.report(digits=3)), str(model.report(digits=3, nodes="Umbrella"))
    assert not any(title in whole for title in ("Fitting", "[by signs]"))
    assert not any(word in one for word in ("Recursions", "Parameters", "posterior"))
    asked = str(model.report(digits=3, nodes="Umbrella", show=["fitting", "recursions", "proofs"]))
    assert all(title in asked for title in ("Fitting", "Recursions", "[by signs]"))


@pytest.mark.slow
def test_a_sweep_on_other_processes_gives_the_same_report():
    model, options = sc.load("paper-4"), {"width": [0.1, 0.5], "digits": 10}
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert model.report(executor=pool, **options).to_dict() == model.report(**options).to_dict()


def test_a_report_observes_a_continuous_chain_if_that_gives_it_recursions():
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]"], "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.2, 0.8]]},
        "X": {"parents": ["X[t-1]", "S"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1] + S, 1)"},
        "Y": {"parents": ["X"], "cpd": "Laplace(X, 1)"},
    }
    model = sc.Model.from_dict({"nodes": nodes})
    assert "Observed: X, Y." in str(model.report(nodes="S", show="recursions"))
    assert "no exact recursion" in str(model.report(nodes="S", observed="Y"))


def test_an_estimated_loglik_has_its_error_and_is_the_same_each_time():
    model, data = sc.load("volatility"), {"Return": [0.5, -1.0, 0.2]}
    loglik = model.smooth(data, seed=0).loglik
    text = str(model.report(digits=3, nodes="Return", data=data))
    assert f"{loglik:.6g} with standard error {loglik.stderr:.2g} (estimated" in text
