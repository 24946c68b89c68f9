"""Live messages: their records, their labels and their routes."""
