"""The local log that every run keeps."""

import json
from collections.abc import Mapping

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from daformer_pl.core.files import write_text
from daformer_pl.core.run_folder import RunFolder


class HistoryLogger(Logger):
    """One JSON object a line, in the run folder."""

    name = "history"
    version = 0

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder

    def rewind(self, step: int) -> None:
        """Forget what was logged after `step`, from which the run resumes."""
        rows = [row for row in self.folder.history() if row["step"] <= step]
        write_text(self.folder.history_file, "".join(json.dumps(row) + "\n" for row in rows))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self.folder.history_file.open("a") as file:
            file.write(json.dumps({"step": step, **metrics}) + "\n")

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """The run folder has the config already."""
