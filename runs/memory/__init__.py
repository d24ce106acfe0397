"""What the user wants agents to know from one run to the next. No agent can write here."""
