"""Small inputs on which PostgreSQL accelerators are known to go wrong."""
