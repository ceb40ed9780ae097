"""The demo: a payments database, two models, and one careless migration."""
