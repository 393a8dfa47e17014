"""The error of a UCPD: the mass that each state's bump leaks to the others."""
