"""Scenarios on real flights, in which a raw table changes three hops above a model."""
