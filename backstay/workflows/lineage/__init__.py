"""Find the production models, and the tables behind them."""
