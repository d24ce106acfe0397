"""Verilane for other programs. Like the app, it shows events and passes on what the user asks for."""
