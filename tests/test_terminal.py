import scalable_hc as shc
from scalable_hc import terminal
from tests.helpers import customers


def test_a_job_reports_only_the_choices_and_moves_that_it_made(work, capsys):
    def printed(run):
        terminal.print_result(run, as_json=False)
        shown = capsys.readouterr().err
        return "\nk = " in shown, "kept their segment" in shown

    work.write(customers(500))
    assert printed(work.run("auto", cut_stability=False)) == (True, False)
    work.write(customers(510))
    assert printed(work.update(checks_kept=None)) == (False, True)
    assert printed(work.update(checks_kept=None)) == (False, False)


def test_runs_are_listed_with_their_merits_and_weak_segments_are_named(work, capsys):
    work.write(customers(500))
    run = work.run(4, cut_stability=False)
    for segment, stability in zip(run.summary["segments"], (0.9, 0.31, None, 0.5), strict=True):
        segment["stability"] = stability
    terminal.print_result(run, as_json=False)
    assert "when the tree is rebuilt: 1 (0.31).\n" in capsys.readouterr().err
    terminal.print_runs([*shc.runs(work.store), run.summary | {"current": False}])
    _, stored, changed = (line.split()[5:] for line in capsys.readouterr().out.splitlines())
    variance = f"{run.summary['quality']['variance_explained']:.0%}"
    assert stored == [variance, "-", "-", "x0,", "x1,", "x2", "current"]
    assert changed[1] == "0.31"
