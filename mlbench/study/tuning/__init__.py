"""Equal-budget tuning: the searches of a study, and the choice of their winners."""
