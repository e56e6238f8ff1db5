"""Array maths that search and evaluation share."""
