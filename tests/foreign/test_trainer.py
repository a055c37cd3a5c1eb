import re
import sys

from support import LOWTIDE, PROGRAMS, output_of, run

UNITS = {"MiB": 2**20, "GiB": 2**30}


def test_a_trainer_on_distilbert_finishes_in_60_percent_of_its_peak_with_the_same_loss():
    def losses(result):
        return output_of(result).splitlines()[-1]

    script = PROGRAMS / "fine_tune.py"
    roomy = run(LOWTIDE, "run", script)
    number, unit = re.search(r"cpu peak ([\d.]+) (\w+) allocated", roomy.stderr).groups()
    limit = int(0.6 * float(number) * UNITS[unit])
    assert "--spill" in run(LOWTIDE, "run", "--limit", limit, script).stderr
    spilling = run(LOWTIDE, "run", "--limit", limit, "--spill", script)
    assert losses(spilling) == losses(roomy) == losses(run(sys.executable, script))
    print(*(re.findall("lowtide: .*", each.stderr) for each in (roomy, spilling)))
