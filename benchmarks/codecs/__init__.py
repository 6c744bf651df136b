"""What each codec achieves on a real model, and how fast it reads."""
