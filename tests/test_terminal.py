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
