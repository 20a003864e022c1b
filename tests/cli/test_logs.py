import subprocess
import sys

PROGRAM = """
from pairsift.cli.logs import start_logging
from pairsift.streams.stats import app

start_logging()
app._Consumer.logger.info("Starting...")
app.log.warning("no verdict")
"""


def test_a_stats_worker_logs_its_own_warnings_and_not_each_step_of_faust():
    stderr = subprocess.run([sys.executable, "-P", "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    assert "no verdict" in stderr and "Starting" not in stderr
