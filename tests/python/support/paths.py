"""Where the checkout and its build are."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ.get("BATON_BUILD", ROOT / "build"))
GOLDEN_FOLDER = ROOT / "tests" / "golden"
