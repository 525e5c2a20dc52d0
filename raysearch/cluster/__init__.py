"""Everything that touches Ray or Optuna. Import its modules only when there is work for them."""
