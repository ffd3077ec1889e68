"""Another process's memory: its libraries, their ELF symbols, and libstdc++'s containers."""
