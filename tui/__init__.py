"""The interactive app. It shows events and passes on what the user asks for; it decides nothing."""
