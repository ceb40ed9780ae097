"""DataHub: a server (GMS) or the embedded catalog (Lite), behind one interface."""

import os

# The SDK reads this when it is first imported.
os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"
