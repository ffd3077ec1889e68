"""An emulated aarch64 machine with 64 KiB pages and Yama, for tests that need those."""
