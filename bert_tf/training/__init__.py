"""The one trainer that every task uses."""
