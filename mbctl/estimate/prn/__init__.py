"""PRN-NCDE and its two baselines. Equations and tables are numbered as in its paper."""
