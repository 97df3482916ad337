"""All SQL: the connection, the numbered migrations, and a module for each group of tables."""
