"""One trainer per method, each with its recipe and its adaptation. `registry` maps method names to them."""
