"""One folder for each outside source of facts. A probe reads, and knows no meaning."""
