"""Any equations as a system in time: dead times, rollouts, sensitivities and steady states."""
