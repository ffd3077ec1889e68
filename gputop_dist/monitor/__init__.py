"""The one loop that samples, diagnoses and feeds the outputs."""
