"""Whether evidence can hit a point mass, which neither quadrature nor sampling can weigh."""
