"""`python -m gpulsq check`"""

import runpy
import sys

import pytest
import standin
from harness import cuda_kernels

from gpulsq.check import report
from gpulsq.libraries import BackendInfo


def run_check(monkeypatch, capsys, **found):
    if found:
        monkeypatch.setattr(report, "backends", lambda: found)
    monkeypatch.setattr(sys, "argv", ["gpulsq", "check"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_module("gpulsq", run_name="__main__")
    return ended.value.code, capsys.readouterr().out


def test_it_passes_here(monkeypatch, capsys):
    """With one case, since JAX compiles for each; .ci/run runs the whole command."""
    monkeypatch.setattr(report, "cases", lambda many, cases=report.cases: cases(many)[:1])
    code, text = run_check(monkeypatch, capsys)
    assert code == 0 and text.endswith("All agree.\n"), text
    assert "numpy kernel" in text and "jax jit" in text and "by hand, ms" in text


def test_it_passes_on_the_stand_in_and_runs_every_kernel(monkeypatch, capsys):
    with standin.installed() as cupy:
        code, text = run_check(monkeypatch, capsys, cupy=BackendInfo(True, "Simulated GPU"))
    assert code == 0 and "cupy kernel" in text and "cupy array" in text, text
    assert {launch.factory for launch in cupy.launches} == cuda_kernels()


def test_a_wrong_kernel_fails_it(monkeypatch, capsys):
    from gpulsq.kernels.cpu.launch import CpuKernels

    def slightly_wrong(*arguments, fit_windows=CpuKernels.fit_windows):
        solution = fit_windows(*arguments)
        solution.targets.params[-1] *= 1 + 1e-6
        return solution

    monkeypatch.setattr(CpuKernels, "fit_windows", slightly_wrong)
    found = {"numpy": BackendInfo(True, "cpu"), "cupy": BackendInfo(False, None, "no driver")}
    code, text = run_check(monkeypatch, capsys, **found)
    assert code == 1 and "3 FAILED." in text and "Not checked: no driver" in text
    assert "long windows on numpy kernel: AssertionError" in text


def test_wrong_sums_fail_it_although_the_redo_repairs_them(monkeypatch, capsys):
    from gpulsq.kernels.cpu.launch import CpuKernels

    def empty_unless_extended(self, terms, layout, scaling, extended, sums=CpuKernels.sums):
        found = sums(self, terms, layout, scaling, extended)
        return found if extended else found._replace(gram=found.gram * 0)

    monkeypatch.setattr(CpuKernels, "sums", empty_unless_extended)
    code, text = run_check(monkeypatch, capsys, numpy=BackendInfo(True, "cpu"))
    assert code == 1 and "tall on numpy kernel: AssertionError: an easy problem was redone" in text
