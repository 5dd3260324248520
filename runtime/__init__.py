"""Everything that inference needs. Nothing here imports torch."""

import os

# Both libraries report usage by default, and read these switches when they are first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
