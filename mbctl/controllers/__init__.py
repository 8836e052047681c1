"""Controllers: MPC with its solvers, and the PI baselines."""
