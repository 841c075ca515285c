"""Where the store is. The gate asks this without loading SQLite."""

import os
from pathlib import Path

import platformdirs

FILE_NAME = "history.sqlite"


def state_folder() -> Path:
    return Path(os.environ.get("RACKVET_STATE_DIR") or platformdirs.user_state_path("rackvet"))
