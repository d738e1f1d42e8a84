"""The benchmarks run and report. No figure is judged here."""

import re
import sys

import overhead
import scaling


def test_overhead_reports_each_call_and_the_import(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["overhead.py", "--rounds", "1"])
    overhead.main()
    report = capsys.readouterr().out
    assert re.findall(r"^(\S.*?)(?: +-?[\d.]+ us){3}$", report, re.M) == list(overhead.CALLS)
    assert re.search(r"import beyond NumPy: \d+ ms", report)


def test_scaling_reports_a_ratio_for_each_program(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["scaling.py", "--scale", "0.01"])
    scaling.main()
    assert len(re.findall(r"^ +ratio(?: +\S+){4}$", capsys.readouterr().out, re.M)) == len(scaling.PROGRAMS)
