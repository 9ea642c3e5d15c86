"""The public API: whatever the modules of the reference export."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
REFERENCE = "\n".join(page.read_text("utf-8") for page in sorted(ROOT.glob("docs/api/*.md")))
MODULES = ["stepgraph", *re.findall(r"^::: (\S+)", REFERENCE, re.MULTILINE)]
