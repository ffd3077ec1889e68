"""Every sentence about a verdict or a finding. It only words what diagnosis has decided."""
