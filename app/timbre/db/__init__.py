"""Tables, transactions, encryption and repositories, for SQLite and PostgreSQL."""
