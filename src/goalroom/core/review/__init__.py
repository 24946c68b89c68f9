"""What makes work done: claims, checks, independent verdicts and the certificate."""
