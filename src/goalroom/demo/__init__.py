"""`goalroom demo`: scripted agents work a real goal in a scratch repository."""
