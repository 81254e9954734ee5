"""The timeline web application that `txfs ui` serves."""
