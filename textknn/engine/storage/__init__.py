"""The SQLite file: connections, transactions, locks, tables and stored arrays."""
