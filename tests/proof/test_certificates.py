"""Stored certificates verify, with SymPy out of reach, on a checker of the size that the manual states."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import symbcpd as sc
from symbcpd import proof
from symbcpd.proof import certificates
from symbcpd.proof.checker.proofs import follow

ROOT = Path(__file__).parents[2]
RELEASED = sorted((ROOT / "tests" / "formats" / "released").glob("*.json"))
STORED = ROOT / "tests" / "cases" / "stored_certificates.jsonl.gz"  # by two checkers that were built on SymPy
WITHOUT_SYMPY = "import sys; sys.modules['sympy'] = sys.modules['mpmath'] = None\n"


def run(script, *arguments):
    command = [sys.executable, "-c", WITHOUT_SYMPY + script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_verify_works_without_sympy(tmp_path):
    claims = [
        ("Integral(exp(-x^4 - x)/sqrt(x), (x, 0, oo)) < 2", []),
        ("Integral(exp(-x^2/(2*s^2)), (x, -oo, oo)) == 2.5*s", ["s > 0"]),
        ("besselk(3/2, x) == sqrt(pi/(2*x))*exp(-x)*(1 + 1/x)", ["x > 0"]),
    ]
    paths = [tmp_path / f"{at}.json" for at in range(len(claims))]
    for path, (claim, assume) in zip(paths, claims, strict=True):
        sc.prove(claim, assume, seconds=60).save(path)
    script = """
import symbcpd as sc
from symbcpd.cli.main import main
for path in sys.argv[1:]:
    assert sc.verify(path) is True
    assert main(["verify", path]) == main(["verify", path, "--json"]) == 0
assert not [name for name in sys.modules if ".search" in name]
"""
    assert run(script, *paths, *RELEASED).count("Verified") == len(paths) + len(RELEASED)


@pytest.mark.parametrize("stride", [12, pytest.param(1, marks=pytest.mark.slow)])
def test_stored_certificates_verify_without_sympy(stride):
    script = """
import gzip
from symbcpd.proof.certificates import checked
for line in list(gzip.open(sys.argv[1]))[:: int(sys.argv[2])]:
    print(checked(line).verdict)
"""
    with gzip.open(STORED) as file:
        verdicts = [json.loads(line)["verdict"] for line in file][::stride]
    assert run(script, STORED, stride).split() == verdicts


def test_the_manual_states_the_size_of_all_that_the_checker_imports():
    script = """
import importlib, pkgutil
import symbcpd.proof.checker as checker
before = set(sys.modules)
for module in pkgutil.walk_packages(checker.__path__, "symbcpd.proof.checker."):
    importlib.import_module(module.name)
others = {name.partition(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names)
assert {name for name in others if "cython" not in name.lower()} == {"flint", "symbcpd"}, others
for name, module in sys.modules.items():
    if name.startswith("symbcpd"):
        print(name, len(open(module.__file__, encoding="utf-8").readlines()))
"""
    sizes = {name: int(lines) for name, lines in map(str.split, run(script).splitlines())}
    outside = {name for name in sizes if not name.startswith("symbcpd.proof.checker")}
    small = (
        "",
        ".caching",
        ".errors",
        ".garbage",
        ".proof",
        ".symbolic",
        ".symbolic.parser",
        ".symbolic.precision",
    )
    assert outside == {"symbcpd" + name for name in small}
    manual = " ".join((ROOT / "docs" / "proofs.md").read_text(encoding="utf-8").split())
    scalar = sum(lines for name, lines in sizes.items() if ".checker.arrays" not in name)
    pattern = r"all that it imports comes to under ([\d,]+) lines.*? add under ([\d,]+) more"
    stated, more = (int(figure.replace(",", "")) for figure in re.search(pattern, manual).groups())
    assert stated - 300 < scalar < stated < 6450
    assert more - 300 < sum(sizes.values()) - scalar < more


def test_an_enclosure_between_two_spellings_of_one_number():
    claim = "Integral(exp(x^3), (x, log(6), log(2) + log(3))) < 1"
    moves = [("evaluate", ()), ("enclose", ("20", "0", "0")), ("algebra", ())]
    assert follow(claim, (), "proved", moves).steps[1].after.head == "Enclosed"


def test_an_enclosure_that_only_the_general_integrator_reaches_still_verifies():
    claim = "Sum(1/k^2, (k, 1, 1000000)) < 2"
    moves = [("evaluate", ()), ("enclose", ("20", "1.644933", "1.644934")), ("algebra", ())]
    with pytest.raises(proof.CertificateError, match="at most"):
        follow(claim, (), "proved", moves)
    content = certificates.content_of_checked(
        follow(claim, (), "proved", moves, certificates._ReachingFurther)
    )
    assert proof.verified(json.dumps(content).encode()).guarantee == "enclosed"
