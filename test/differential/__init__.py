"""Random schemas, data and queries, answered by stock PostgreSQL and by split plans."""
