"""Random trees of joins, groups and sorts, on tables that outgrow a tiny work_mem."""
