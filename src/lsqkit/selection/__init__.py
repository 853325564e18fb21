"""Choosing a model and a penalty, in closed form."""
