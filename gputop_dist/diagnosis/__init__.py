"""From RankStates to faults, findings and a verdict. It knows no backend, function or sentence,
does no I/O and reads no clock."""
