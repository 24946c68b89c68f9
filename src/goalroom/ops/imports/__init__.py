"""How `import_path` works. It loads only when something is imported."""
