import signal
import time
from pathlib import Path

from helpers import finish, start, tiny_overrides

from daformer_pl.core.run_folder import RunFolder


def test_a_run_with_loader_workers_ends_when_it_is_stopped_in_a_validation(folders):
    settings = ["schedule.steps=9999", "trainer.validate_every=1", "trainer.log_every=1", "data.workers=1"]
    process = start("-m", "daformer_pl.train", *tiny_overrides(folders, val=True), *settings)
    while process.poll() is None and not RunFolder(Path("run")).history():
        time.sleep(0.02)
    process.send_signal(signal.SIGUSR1)
    process.wait(timeout=120)
    assert "Saved step" in finish(process, 128 + signal.SIGUSR1)
