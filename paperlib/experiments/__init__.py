"""The trials behind each table and figure, at each profile."""
