"""The engine for teams across machines. It is imported only when GOALROOM_DATABASE_URL is set."""
