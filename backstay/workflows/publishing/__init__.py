"""Write incidents to DataHub, and notify people."""
