"""One folder for each outside source of facts. Probes only read."""
