"""What the running parts share: mailboxes, the clock, budgets, logging and counts."""
