import json
from decimal import Decimal

from symbcpd.cli.main import main

PAIR = ["Normal(0, 1)", "Mixture([0.5, 0.5], [Normal(-1, 1), Normal(1, 1)])"]
VALUE = Decimal("0.125432792508562025")  # 1/2 - E log cosh(x)


def test_the_value_is_the_first_line(capsys):
    assert main(["kl", "Normal(0, 1)", "Normal(1, 2)", "--digits", "8"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "0.44314718",
        "closed form: -1/4 + log(4)/2",
        "method: closed form",
        "guarantee: exact",
    ]


def test_json_keeps_the_digits_and_the_bounds_stay_bounds(capsys):
    assert main(["kl", *PAIR, "--digits", "6", "--certify", "--json"]) == 0
    fields = json.loads(capsys.readouterr().out)
    assert (fields["value"], fields["guarantee"], fields["expr"]) == ("0.125433", "enclosed", None)
    assert (
        VALUE - Decimal("1e-7")
        < Decimal(fields["lower"])
        < VALUE
        < Decimal(fields["upper"])
        < VALUE + Decimal("1e-7")
    )


def test_entropy(capsys):
    assert main(["entropy", "Categorical([0.5, 0.5])", "--digits", "4"]) == 0
    assert capsys.readouterr().out.startswith("0.6931\nclosed form: log(2)\n")


def test_infinity_gives_its_reason(capsys):
    assert main(["kl", "Cauchy(0, 1)", "Normal(0, 1)"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "inf"
    assert lines[-1].startswith("reason: toward -oo")


def test_bad_input_is_a_message(capsys):
    assert main(["kl", "exp(-x^2)", "Normal(0, 1)"]) == 2
    assert "not normalised" in capsys.readouterr().err


def test_other_measures_and_bits(capsys):
    pair = ["Exponential(1)", "Exponential(0.5)", "--digits", "5"]
    for options, value in (
        (["--measure", "total-variation"], "0.25000"),
        (["--order", "inf", "--bits"], "1.0000"),
        (["--measure", "renyi"], "0.28768"),
    ):
        assert main(["kl", *pair, *options]) == 0
        assert capsys.readouterr().out.splitlines()[0] == value
    assert main(["kl", *pair, "--measure", "hellinger", "--order", "2"]) != 0
    assert "has no order" in capsys.readouterr().err
